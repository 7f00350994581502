"""The cells from which release 0.1.0 wrote the files in `programs/`. Editing a cell invalidates its files."""

# These mean the same in CPython, which computes the expected values.
PYTHON_CELLS = {
    "control_flow": """
import math

value, step_count = 27, 0
while value != 1:
    value = value // 2 if value % 2 == 0 else 3 * value + 1
    step_count += 1
total = 0.0
for index in range(2, step_count, 7):
    if index % 3 == 0:
        continue
    if index > 80 and not total < 1:
        break
    previous_total = total
    total += math.sqrt(index)
    increment = total - previous_total
else:
    total = -1.0
assert total > 0, f"total is {total}"
divisor = math.gcd(step_count, 74)
""",
    "arrays": """
matrix = np.arange(12.0).reshape(3, 4)
counts = np.zeros(5, np.int64)
weights = np.linspace(0, 1, 70)
scale = np.ones(4, np.float32)
for step in range(3):
    previous = matrix.copy()
    matrix[1:, ::2] = previous[:-1, 1::2] * 0.5
    matrix += step
    np.add.at(counts, np.array([0, 3, 3]) + step % 2, 1)
    scale /= step + 1
    columns = np.copy(matrix).T.reshape(2, -1)
    rounded = columns.astype(np.int32)
    element_count = len(columns) * columns.shape[1]
    largest = float(np.max(np.tanh(columns / 10), axis=1)[0])
    determinant = np.linalg.det(matrix[:, :3] + np.eye(3))
dot_product = 0.0
for left, right in zip(weights[:element_count], weights[-element_count:], strict=True):
    dot_product += left * right
width = 2
width += 1
padding = np.array(list(range(width)))
""",
    "lists_and_prints": """
position, path, norms = np.array([1.0, -2.0]), [], []
for step in range(4):
    position = position * 1.5 + step
    path.append(position)
    norms.append(np.linalg.norm(position))
    print(f"step {step:02d}: {norms[-1]:.3f}", "%5.1f" % position[0], position, sep=" | ")
print("length {}".format(len(path)), end="!\\n")
""",
}

NETBUILDER_CELLS = {
    "gradients": """
table = np.arange(10.0).reshape(5, 2) / 10
ids = np.array([3, 1, 3])
bias = np.array([0.5, -1.0])
shifted = table[ids] + bias
bias = bias * 2
loss = (np.sin(shifted) ** 2).sum()
table_gradient = ops.gradients(loss, table)
updated = table - 0.25 * table_gradient
""",
    "loop_gradients": """
weights = np.array([[0.5, -0.3], [0.2, 0.8]])
inputs = np.array([[1.0, 2.0], [-3.0, 0.5], [0.25, -1.0], [2.0, 2.0]])
state, states, buffer = np.zeros(2), [], np.zeros(4)
for step in range(4):
    state = np.tanh(weights @ state + inputs[step])
    if state[0] > 0:
        state = state * weights[0, 1]
    buffer[step] = state.sum()
    states.append(state)
root = 1.0
while abs(root * root - weights[1, 1]) > 1e-12:
    root = 0.5 * (root + weights[1, 1] / root)
loss = (np.array(states) ** 2).sum() + (buffer**3).sum() + root
weights_gradient, inputs_gradient = ops.gradients(loss, [weights, inputs])
""",
    "random_draws": """
rng = np.random.default_rng(5)
for step in range(1):
    uniform = rng.random(4000)
    normal = rng.normal(3.0, 2.0, 4000)
    integers = rng.integers(2, 6, 4000)
    exponential = rng.exponential(0.5, 4000)
    permutation = rng.permutation(50)
    choices = rng.choice(3, 4000, p=np.array([0.0, 0.25, 0.75]))
filled = ops.UniformFill([], shape=[4000], min=-1.0, max=0.0)
""",
    "named_operators": """
features = np.float32([[1, -2], [3, 4]])
activated = ops.Relu(features)
total = ops.Const(np.float32(0))
with ops.loop(3):
    ops.Add([total, ops.SumElements(activated)], total)
""",
    "optimizers": """
from netbuilder.layers import AdagradOptimizer, AdamOptimizer, FtrlOptimizer, RmsPropOptimizer, SgdOptimizer

optimizers = [
    SgdOptimizer(0.125),
    SgdOptimizer(0.125, momentum=0.5),
    AdagradOptimizer(1.0),
    AdagradOptimizer(1.0, rowWise=True),
    AdamOptimizer(0.25, beta1=0.5),
    RmsPropOptimizer(0.125, decay=0.5, epsilon=1.0),
    FtrlOptimizer(1.0),
]
tables = [np.zeros((3, 2)) for _ in optimizers]
biases = [np.zeros(2) for _ in optimizers]
ids = np.array([2, 0])
for step in range(2):
    for optimizer, table, bias in zip(optimizers, tables, biases):
        optimizer.step(((table[ids] - 2) ** 2).sum() + ((bias + 1) ** 2).sum(), [table, bias])
final_tables, final_biases = np.stack(tables), np.stack(biases)
""",
}
