defaults:
  - eval_schema
  - job
  - _self_
  - taxonomy: none
  - fewshot: none
  - retrieval: none
