from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from tgl_flower.app import demo
from tgl_flower.strategy import TGL

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    num_rounds = int(context.run_config["num-rounds"])
    strategy = TGL()  # or TGL(num_relays=20, push_budget=10, gossip_budget=5, pull_budget=1)
    result = strategy.start(grid=grid, initial_arrays=demo.initial_arrays(), num_rounds=num_rounds)
    scores = result.evaluate_metrics_clientapp[num_rounds]
    print(f"Accuracy: mean {scores['accuracy']:.1%}, worst leaf {scores['accuracy-min']:.1%}")
