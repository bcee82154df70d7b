import numpy as np
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp

from tgl_flower.strategy import TGL

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    num_rounds = int(context.run_config["num-rounds"])
    strategy = TGL(weighted_by_key="num-examples")  # was: FedAvg()
    zeros = ArrayRecord([np.zeros((10, 64)), np.zeros(10)])
    result = strategy.start(grid=grid, initial_arrays=zeros, num_rounds=num_rounds)
    scores = result.evaluate_metrics_clientapp[num_rounds]
    print(f"Accuracy: mean {scores['accuracy']:.1%}, worst leaf {scores['accuracy-min']:.1%}")
