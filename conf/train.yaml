# Later entries win: the data set's recipe, the model's, the pair's, the experiment's, the command line.
defaults:
  - train_schema
  - job
  - _self_
  - dataset: digits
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
