defaults:
  - export_schema
  - job
  - _self_
