# Hydra's own settings, for every command. The command line names each launch uniquely.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: plugins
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
  help:
    template: |-
      Settings and their values (-m sweeps over a,b,c; --hydra-help lists Hydra's flags):

      $CONFIG
