from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from protocol_example.protocol import RandomPairs
from tgl_flower.app import demo
from tgl_flower.strategy import Gossip

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    num_rounds = int(context.run_config["num-rounds"])
    strategy = Gossip(RandomPairs())
    result = strategy.start(grid=grid, initial_arrays=demo.initial_arrays(), num_rounds=num_rounds)
    scores = result.evaluate_metrics_clientapp[num_rounds]
    print(f"Accuracy: mean {scores['accuracy']:.1%}, worst leaf {scores['accuracy-min']:.1%}")
