# A sweep's jobs side by side on one machine, sharing its cores or its GPU.
defaults:
  - joblib

n_jobs: 2
