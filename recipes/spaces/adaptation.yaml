# How a classifier is adapted: `--space adaptation --uda IMAGES --transfer DATA`, whose val split has field photos.
objective: transfer
objectives: [score, transfer]
tolerance: 100  # the source's val score does not choose
loss_tolerance: 100
warm_start: false  # so that trials share one unadapted training
space:
  adapt.method: [none, bn, bn+colour, bn+entropy, bn+pseudo, bn+dann, bn+colour+entropy, bn+colour+pseudo, bn+colour+dino]
  adapt.threshold: {choices: [0.5, 0.7, 0.9], when: {adapt.method: [bn+pseudo, bn+colour+pseudo]}}
