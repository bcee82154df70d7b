from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp

from gradients_example.client_app import new_model
from tgl_flower.strategy import LGA

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    num_rounds = int(context.run_config["num-rounds"])
    strategy = LGA("ring", lr=0.3)
    result = strategy.start(
        grid=grid, initial_arrays=ArrayRecord(new_model().state_dict()), num_rounds=num_rounds
    )
    scores = result.evaluate_metrics_clientapp[num_rounds]
    print(f"Accuracy: mean {scores['accuracy']:.1%}, worst leaf {scores['accuracy-min']:.1%}")
