from flwr.clientapp import ClientApp

from tgl_flower.app import demo
from tgl_flower.strategy import relay_mod

app = ClientApp(mods=[relay_mod])  # the mod is optional: it keeps models out of the ServerApp
app.train()(demo.train)
app.evaluate()(demo.evaluate)
