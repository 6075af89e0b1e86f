"""End with an exponential moving average of the weights, in place of the best epoch's.

sentlab train --plugin examples/weight_averaging.py 'trainer.callbacks=[{name:ema,decay:0.99}]'
"""

from sentlab.training import CALLBACKS, Callback


@CALLBACKS.register("ema")
class MovingAverage(Callback):
    def __init__(self, decay: float = 0.99) -> None:
        self.decay = decay

    def on_fit_start(self, state):
        self.weights = [weight.detach() for weight in state.model.parameters()]
        self.averages = [weight.clone() for weight in self.weights]

    def on_train_batch_end(self, state):
        fraction = max(1 - self.decay, 1 / state.step)  # a plain mean over the first steps
        for average, weight in zip(self.averages, self.weights, strict=True):
            average.lerp_(weight, fraction)

    def on_fit_end(self, state):
        for weight, average in zip(self.weights, self.averages, strict=True):
            weight.copy_(average)

    def state_dict(self):
        return {"averages": self.averages}

    def load_state_dict(self, state):
        for average, saved in zip(self.averages, state["averages"], strict=True):
            average.copy_(saved)
