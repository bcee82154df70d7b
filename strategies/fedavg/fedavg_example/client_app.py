from flwr.clientapp import ClientApp

from tgl_flower.app import demo

app = ClientApp()
app.train()(demo.train)
app.evaluate()(demo.evaluate)
