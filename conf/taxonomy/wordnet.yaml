name: wordnet
