"""Optimizers. A step on a sparse gradient updates only the rows that were read, as the dense gradient would."""

from typing import Any

from netbuilder.core import BlobReference, DataType, Net
from netbuilder.operators import find_operator
from netbuilder.staging import takes_staged_objects

from .stepping import OptimizerState
from .updates import Update

# The last three inputs of Lars: its weight decay, its trust coefficient, and a maximum rate that never applies.
_LARS_CONSTANTS = (0.0, 1.0, 3e38)


class Optimizer:
    """`rate` is positive, or a blob. `policy` and `schedule` are arguments of LearningRate, such as `stepsize=100`.

    A row that a sparse gradient lists several times gets one step, on the sum of its gradients, or with
    `aggregator="mean"` on their mean. With `lars`, each parameter's rate is scaled by `1 / (|grad| / |param| + lars)`.
    """

    def __init__(
        self, rate: float, policy: str, aggregator: str | None = None, lars: float | None = None, **schedule: Any
    ) -> None:
        if not isinstance(rate, BlobReference) and not rate > 0:
            raise ValueError(f"the learning rate must be positive, got {rate}")
        if aggregator not in (None, "sum", "mean"):
            raise ValueError(f"sparse_dedup_aggregator must be 'sum' or 'mean', got {aggregator!r}")
        find_operator("LearningRate").check_argument_names(schedule)
        self.rate = rate
        self.policy = policy
        self.aggregator = aggregator
        self.lars = lars
        self.schedule = schedule
        self._state = OptimizerState()

    def __call__(self, net: Net, param_init_net: Net, param: BlobReference, grad: Any) -> None:
        """Add one step for `param` to `net`, and the initialization of its state to `param_init_net`."""
        self._apply_update(Update(net, param_init_net, BlobReference(param), grad))

    @takes_staged_objects
    def step(self, loss: Any, params: Any) -> None:
        """In staged Python, update a parameter, or all in nested containers or objects, by the gradient of `loss`."""
        for update in self._state.create_updates(loss, params):
            self._apply_update(update)

    def list_build_time_attributes(self) -> list[str]:
        """Return the names of the hyperparameters. Staged code is rebuilt if one of them changes."""
        return [name for name in vars(self) if not name.startswith("_")]

    def add_update_ops(self, update: Update) -> None:
        """Add the operators of one step to `update.net`."""
        raise NotImplementedError(f"{type(self).__name__} must define add_update_ops")

    def compute_learning_rate(self, update: Update, sign: int) -> Any:
        """Return a blob with the learning rate of this step, times `sign`."""
        net = update.net
        given_rate = update.read_hyperparameter(self.rate)
        has_rate_blob = isinstance(given_rate, BlobReference)
        base_rate = 1.0 if has_rate_blob else float(given_rate)
        rate = net.LearningRate(
            update.get_step_counter(), base_lr=sign * base_rate, policy=self.policy, **self.schedule
        )
        if has_rate_blob:
            rate = net.Mul([rate, net.Cast(given_rate, to=DataType.FLOAT)])
        if self.lars is None:
            return rate
        lars_inputs = [update.param, update.grad, *map(net.Const, _LARS_CONSTANTS)]
        return net.Mul([rate, net.Lars(lars_inputs, offset=float(self.lars), lr_min=0.0)])

    def _apply_update(self, update: Update) -> None:
        if update.is_sparse and self._needs_distinct_rows():
            inputs = [update.param, update.indices, update.grad]
            update.indices, update.grad = update.net.CoalesceRows(inputs, 2, mean=self.aggregator == "mean")
        elif update.is_sparse:
            update.indices = update.net.NormalizeRowIndices([update.param, update.indices])
        self.add_update_ops(update)

    def _needs_distinct_rows(self) -> bool:
        """Return whether one step for each occurrence of a row differs from one step on the aggregated gradient."""
        return True


class SgdOptimizer(Optimizer):
    """`param -= rate * grad`, with `momentum` in Nesterov's form or the classical one."""

    def __init__(
        self,
        base_learning_rate: float = 0.01,
        policy: str = "fixed",
        momentum: float = 0.0,
        nesterov: bool = True,
        sparse_dedup_aggregator: str | None = None,
        lars: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(base_learning_rate, policy, sparse_dedup_aggregator, lars, **kwargs)
        self.momentum = momentum
        self.nesterov = nesterov

    def _needs_distinct_rows(self) -> bool:
        return bool(self.momentum) or self.lars is not None or self.aggregator == "mean"

    def add_update_ops(self, update: Update) -> None:
        if self.momentum:
            self._add_momentum_ops(update)
            return
        one = update.cast_to_param_dtype(update.net.Const(1.0))
        rate = update.cast_to_param_dtype(self.compute_learning_rate(update, sign=-1))
        if update.is_sparse:
            update.net.ScatterWeightedSum([update.param, one, update.indices, update.grad, rate], update.param)
        else:
            update.net.WeightedSum([update.param, one, update.grad, rate], update.param)

    def _add_momentum_ops(self, update: Update) -> None:
        velocity = update.create_state("momentum")
        rate = self.compute_learning_rate(update, sign=1)
        update.add_operator(
            "SparseMomentumSGDUpdate" if update.is_sparse else "MomentumSGDUpdate",
            [update.grad, velocity, rate, update.param, *update.index_inputs],
            [update.create_temporary("step"), velocity, update.param],
            {"momentum": float(self.momentum), "nesterov": self.nesterov},
        )


class AdagradOptimizer(Optimizer):
    """`param -= alpha * grad / (sqrt(sum of grad ** 2) + epsilon)`. `weight_decay` skips vectors, such as biases.

    For embedding tables, `rowWise` keeps one sum for each row, and then a `counter_halflife` increases the
    `weight_decay` of infrequent rows. For a dense gradient without `rowWise`, the `output_` options fill
    `<param>_effective_lr` and `<param>_update`.
    """

    def __init__(
        self,
        alpha: float = 0.01,
        epsilon: float = 1e-4,
        decay: float = 1,
        weight_decay: float = 0.0,
        policy: str = "fixed",
        sparse_dedup_aggregator: str | None = None,
        rowWise: bool = False,
        lars: float | None = None,
        output_effective_lr: bool = False,
        output_effective_lr_and_update: bool = False,
        counter_halflife: int = -1,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, sparse_dedup_aggregator, lars, **kwargs)
        if counter_halflife > 0 and not rowWise:
            raise ValueError(f"counter_halflife={counter_halflife} requires rowWise=True")
        self.epsilon = float(epsilon)
        self.decay = float(decay)
        self.weight_decay = float(weight_decay)
        self.rowWise = rowWise
        self.counter_halflife = counter_halflife
        self.extra_output_names = []
        if output_effective_lr or output_effective_lr_and_update:
            self.extra_output_names.append("effective_lr")
        if output_effective_lr_and_update:
            self.extra_output_names.append("update")

    def add_update_ops(self, update: Update) -> None:
        if self.rowWise:
            update.index_table_rows()
        is_row_wise = self.rowWise and update.is_sparse
        squared_sum = (
            update.create_state("avg_squared_sum", "rows") if is_row_wise else update.create_state("squared_sum")
        )
        state = [update.param, squared_sum]
        inputs = [*state, *update.index_inputs, update.grad, self.compute_learning_rate(update, sign=-1)]
        arguments: dict[str, Any] = {
            "epsilon": self.epsilon,
            "decay": self.decay,
            "weight_decay": 0.0 if update.rank == 1 else self.weight_decay,
        }
        if not update.is_sparse:
            extra_outputs = [BlobReference(f"{update.param.name}_{name}") for name in self.extra_output_names]
            update.add_operator("Adagrad", inputs, [*state, *extra_outputs], arguments)
        elif not is_row_wise:
            update.add_operator("SparseAdagrad", inputs, state, arguments)
        elif self.counter_halflife > 0:
            last_update_step = update.create_state("prev_update_iter", "rows", DataType.INT64)
            update_count = update.create_state("update_counter", "rows", DataType.DOUBLE)
            arguments["counter_halflife"] = self.counter_halflife
            update.add_operator("RowWiseSparseAdagrad", [*inputs, update_count], state, arguments)
            counters = [last_update_step, update_count]
            counter_inputs = [*counters, update.indices, update.get_step_counter()]
            update.net.RowWiseCounter(counter_inputs, counters, counter_halflife=self.counter_halflife)
        else:
            update.add_operator("RowWiseSparseAdagrad", inputs, state, arguments)


class AdamOptimizer(Optimizer):
    """Steps by the gradient's first moment over the root of its second moment. `enableRAdam` selects rectified Adam.

    For embedding tables, `rowWise` keeps one second moment for each row, and `use_smart_decay` applies the steps that
    a row has skipped when it is next read.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        policy: str = "fixed",
        sparse_dedup_aggregator: str | None = None,
        rowWise: bool = False,
        enableRAdam: bool = False,
        use_smart_decay: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, sparse_dedup_aggregator, None, **kwargs)
        if use_smart_decay and (rowWise or enableRAdam):
            raise ValueError(
                f"use_smart_decay=True cannot be combined with rowWise={rowWise}, enableRAdam={enableRAdam}"
            )
        self.arguments = {"beta1": float(beta1), "beta2": float(beta2), "epsilon": float(epsilon)}
        self.rowWise = rowWise
        self.enableRAdam = enableRAdam
        self.use_smart_decay = use_smart_decay

    def add_update_ops(self, update: Update) -> None:
        if self.rowWise:
            update.index_table_rows()
        arguments = dict(self.arguments)
        if self.enableRAdam:
            arguments["enableRAdam"] = True
        state = [update.param, update.create_state("first_moment")]
        if update.is_sparse and self.rowWise:
            op_type = "RowWiseSparseAdam"
            state.append(update.create_state("avg_second_moment", "rows"))
        else:
            op_type = "SparseAdam" if update.is_sparse else "Adam"
            state.append(update.create_state("second_moment"))
        if update.is_sparse and self.use_smart_decay:
            op_type = "SmartDecaySparseAdam"
            state.append(update.create_state("last_seen", "rows", DataType.INT64))
            arguments["bias_correction"] = True
        rate = self.compute_learning_rate(update, sign=-1)
        inputs = [*state, *update.index_inputs, update.grad, rate, update.count_previous_steps()]
        update.add_operator(op_type, inputs, state, arguments)


class RmsPropOptimizer(Optimizer):
    """Steps by the gradient over the root of its running mean square. It converts a sparse gradient to a dense one."""

    def __init__(
        self,
        alpha: float = 0.01,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-5,
        policy: str = "fixed",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, None, None, **kwargs)
        self.arguments: dict[str, Any] = {"decay": float(decay), "momentum": float(momentum), "epsilon": float(epsilon)}

    def add_update_ops(self, update: Update) -> None:
        net = update.net
        grad = update.grad
        if update.is_sparse:
            grad = net.GatherGradient([grad, update.param, update.indices], dense_gradient=True)
        state = [update.create_state("mean_squares"), update.create_state("momentum")]
        rate = self.compute_learning_rate(update, sign=1)
        step = update.create_temporary("step")
        update.add_operator("RmsProp", [grad, *state, rate], [step, *state], self.arguments)
        net.Sub([update.param, step], update.param)


class FtrlOptimizer(Optimizer):
    """FTRL-Proximal (follow the regularized leader), whose L1 penalty `lambda1` sets small weights to exactly zero."""

    def __init__(
        self,
        alpha: float = 0.01,
        beta: float = 1e-4,
        lambda1: float = 0,
        lambda2: float = 0,
        sparse_dedup_aggregator: str | None = None,
    ) -> None:
        super().__init__(alpha, "fixed", sparse_dedup_aggregator)
        self.arguments = {
            "alpha": float(alpha),
            "beta": float(beta),
            "lambda1": float(lambda1),
            "lambda2": float(lambda2),
        }

    def add_update_ops(self, update: Update) -> None:
        state = [update.param, update.create_state("ftrl_nz", "pairs")]
        op_type = "SparseFtrl" if update.is_sparse else "Ftrl"
        update.add_operator(op_type, [*state, *update.index_inputs, update.grad], state, self.arguments)
