# Hydra's own settings, for every command. The command line names each launch uniquely.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

hydra:
  run:
    dir: outputs/${hydra.job.name}
  sweep:
    dir: outputs/${hydra.job.name}
  # The job writes its own config.yaml, with every value resolved.
  output_subdir: null
  callbacks:
    sweep:
      _target_: hypexp.jobs.sweeps.SweepListener
