defaults:
  - predict_schema
  - job
  - _self_
