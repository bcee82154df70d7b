from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from tgl_flower.app import demo

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    num_rounds = int(context.run_config["num-rounds"])
    strategy = FedAvg()
    result = strategy.start(grid=grid, initial_arrays=demo.initial_arrays(), num_rounds=num_rounds)
    print(f"Accuracy: mean {result.evaluate_metrics_clientapp[num_rounds]['accuracy']:.1%}")
