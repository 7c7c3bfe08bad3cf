defaults:
  - check_schema
  - job
  - _self_
