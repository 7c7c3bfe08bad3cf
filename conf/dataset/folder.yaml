# @package _global_
# The first value of each pair is recipe=fast's, and holds while airbench is trained from scratch. The second is
# small and forgiving, and holds for any other network and for fine-tuning.
dataset:
  name: folder
  augment: "${hypexp.if_fast:${hypexp.by:${dataset.name},{folder: shift_flip, table: shift_flip, else: null}},null}"
  alternate_flips: ${hypexp.if_fast:true,false}
backbone: airbench
loss:
  label_smoothing: ${hypexp.if_fast:0.2,null}

epochs: 30
batch_size: ${hypexp.if_fast:64,32}
optimizer: ${hypexp.if_fast:muon,adamw}
lr: >-
  ${hypexp.if_fast:${hypexp.by:${optimizer},{else: 0.008,
  sgd: ${hypexp.by:${model.network},{poincare_airbench: 0.1, else: 0.4}}}},0.003}
warmup: "${hypexp.if_fast:${hypexp.by:${optimizer},{sgd: 1, else: 0}},0}"
momentum: ${hypexp.if_fast:0.8,0.9}
nesterov: ${hypexp.if_fast:true,false}
weight_decay: ${hypexp.if_fast:0.002,0.01}
schedule: ${hypexp.if_fast:linear,cosine}
shrink_until: ${hypexp.if_fast:0.5,0}
refresh_batches: ${hypexp.if_fast:4,0}
precision: ${hypexp.if_fast:auto,float32}
