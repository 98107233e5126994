"""The published pneumonia CNN, from scratch. Its paper gives no settings, so these are ours."""

from cxr.networks.architecture import Architecture
from cxr.recipes.recipe import Recipe

CNN = Architecture("pneumonia-cnn")
RECIPE = Recipe(lambda data, _: [data.fit_network(CNN, epochs=12, batch_size=32, lr=1e-3)])
