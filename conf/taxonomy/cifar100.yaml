name: cifar100
