"""The published COVID-19 CNN, from scratch. Its paper gives no settings, so these are ours."""

from cxr.networks.architecture import Architecture
from cxr.recipes.recipe import Recipe

CNN = Architecture("covid-cnn")
RECIPE = Recipe(lambda data, _: [data.fit_network(CNN, epochs=20, batch_size=16, lr=5e-4)])
