# The defaults of train.yaml, and a budget. Each job is composed from this file anew, with its own model.
defaults:
  - compare_schema
  - job
  - _self_
  - dataset: digits
  - optional budget: ${dataset}
  - model: clipped_hnn
  - optional recipe: ${dataset}_${model}
  - taxonomy: none
  - loss: null
  - adversarial: none
  - attack: none
  - ood: none
  - fewshot: null
  - retrieval: null
  - experiment: null
