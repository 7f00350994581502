"""Pipes, queues, readers and writers."""

import threading

import numpy as np
import pytest
from net_helpers import create_dataset, create_range_dataset, create_sink_writer, feed_blobs, fetch_lists

from netbuilder import control, core, schema, workspace
from netbuilder.control import CountUntil, Dataset, LocalSession, Queue, TaskGroup, ops, pipe, staged
from netbuilder.errors import BuildError, RunError

pytestmark = pytest.mark.usefixtures("backend")


def read_batches(reader, **options):
    """Return the batches that a pipe reads, each as a list of columns."""
    recorded_batches = []

    def record_batch(inputs, _outputs):
        recorded_batches.append([tensor.data.tolist() for tensor in inputs])

    with TaskGroup() as group:
        pipe(reader, processor=lambda record: ops.Python(record_batch)(record.field_blobs(), []), **options)
    LocalSession().run(group)
    return recorded_batches


def double_values(record):
    return schema.Struct(("v", ops.Add([record.v(), record.v()])))


@staged
def halve_values(record):
    return schema.Struct(("v", record.v() // 2))


def build_negation_net():
    net = core.Net("proc")
    inputs = net.set_input_record(schema.Struct(("v", np.int64)))
    net.set_output_record(schema.Struct(("v", net.Negative(inputs.v(), "out"))))
    return net


def create_nested_dataset():
    values = schema.Struct(("id", np.arange(3)), ("tags", schema.List(np.array(["a", "b", "c"]), np.int32([2, 0, 1]))))
    net = core.Net("init")
    dataset = Dataset(schema.ConstRecord(net, values))
    workspace.RunNetOnce(net)
    return dataset


@pytest.mark.parametrize(("enforce_batch_size", "expected"), [(False, [[0, 1], [2, 3], [4]]), (True, [[0, 1], [2, 3]])])
def test_enforce_batch_size_drops_a_partial_batch(enforce_batch_size, expected):
    assert read_batches(create_range_dataset(5).reader(batch_size=2, enforce_batch_size=enforce_batch_size)) == [
        [batch] for batch in expected
    ]


def test_list_values_are_batched_with_their_rows():
    assert read_batches(create_nested_dataset().reader(batch_size=2)) == [
        [[0, 1], [2, 0], [b"a", b"b"]],
        [[2], [1], [b"c"]],
    ]
    feed_blobs(order=[2, 0, 1])
    reader = create_nested_dataset().random_reader(indices=core.BlobReference("order"), batch_size=2, loop_over=True)
    first, second, third = read_batches(control.ReaderWithLimit(reader, 3))
    assert first == third == [[2, 0], [1, 2], [b"c", b"a", b"b"]]
    assert second == [[1], [0], []]


def test_a_random_reader_reshuffles_in_each_run():
    def read_rows():
        return [row for (batch,) in read_batches(create_range_dataset(50).random_reader(batch_size=7)) for row in batch]

    first = read_rows()
    second = read_rows()
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second


def test_packing_trimming_and_appending():
    dataset = create_nested_dataset()
    net = core.Net("n")
    blobs = dataset.get_blobs()
    fields = dataset.field_names()
    last = net.UnPackRecords(net.Gather([net.PackRecords(blobs, fields=fields), net.Const([2])]), 3, fields=fields)
    dataset.trim(net, 2)
    before = net.Copy(blobs[0])
    dataset.writer(net).write(net, last)
    dataset.writer(net).write(net, last)
    branch = net.Append([before, net.Const([9])])
    workspace.RunNetOnce(net)
    assert fetch_lists(*blobs, before, branch) == [
        [0, 1, 2, 2],
        [2, 0, 1, 1],
        [b"a", b"b", b"c", b"c"],
        [0, 1],
        [0, 1, 9],
    ]


def test_stages_keep_the_order_and_a_group_can_run_again():
    with TaskGroup() as group:
        doubled = pipe(create_range_dataset(7).reader(), Queue(2, num_dequeue_records=3), processor=double_values)
        pipe(pipe(pipe(doubled, processor=double_values, num_threads=0), processor=halve_values), create_sink_writer())
    for _ in range(2):
        LocalSession().run(group)
    assert fetch_lists("sink") == [list(range(0, 14, 2)) * 2]


@pytest.mark.parametrize("threads", ["num_threads", "num_runtime_threads"])
@pytest.mark.parametrize("kind", ["function", "staged", "net"])
def test_threads_share_the_rows(threads, kind):
    processor, factor = {
        "function": (double_values, 2),
        "staged": (halve_values, 0.5),
        "net": (build_negation_net(), -1),
    }[kind]
    with TaskGroup() as group:
        pipe(
            create_dataset("even", np.arange(0, 600, 2)).reader(),
            create_sink_writer(),
            processor=processor,
            **{threads: 3},
        )
    LocalSession().run(group)
    assert sorted(fetch_lists("sink")[0]) == sorted(np.arange(0, 600, 2) * factor)


def test_a_queue_closes_after_its_last_writer():
    with TaskGroup() as group:
        queue = Queue(4)
        data = create_range_dataset(1000)
        pipe(control.ReaderWithLimit(data.reader(), 2), queue)
        pipe(data.reader(), queue)
        pipe(queue, create_sink_writer())
    LocalSession().run(group)
    assert len(fetch_lists("sink")[0]) == 1002


def test_one_reader_that_stops_early_takes_no_rows_from_the_others():
    with TaskGroup() as group:
        queue = pipe(create_range_dataset(500).reader(), capacity=2)
        writer = create_sink_writer()
        pipe(control.ReaderWithLimit(queue.reader(), 3), writer)
        pipe(queue, writer)
    LocalSession().run(group)
    assert sorted(fetch_lists("sink")[0]) == list(range(500))


def test_a_stop_propagates_upstream_to_an_infinite_source():
    with TaskGroup() as group:
        pipe(control.ReaderWithLimit(pipe(control.CounterReader(), capacity=2).reader(), 5), create_sink_writer())
    LocalSession().run(group)
    assert fetch_lists("sink") == [[0, 1, 2, 3, 4]]


def test_a_stop_skips_the_rest_of_the_processor_and_its_row():
    def stop_at_three(record):
        ops.stop_if(ops.GE([record.iter(), ops.Const(3)]))
        ops.Add(["n", ops.Const(1)], "n")
        return record

    feed_blobs(n=0)
    with TaskGroup() as group:
        pipe(CountUntil(10), create_sink_writer(), processor=stop_at_three)
        _, final_count = control.pipe_and_output(
            CountUntil(9), processor=lambda record: (record, ops.Const(True)), final_outputs="n", capacity=1
        )
    LocalSession().run(group)
    assert fetch_lists("n", "sink") == [3, [0, 1, 2]]
    assert final_count.fetch() <= 3


def test_enqueueing_does_not_modify_the_blob():
    feed_blobs(k=[7])
    with TaskGroup() as group:
        pipe(
            pipe(create_range_dataset(4).reader(), processor=lambda _: schema.Struct(("v", core.BlobReference("k")))),
            create_sink_writer(),
        )
    LocalSession().run(group)
    assert fetch_lists("k", "sink") == [[7], [7] * 4]


@pytest.mark.parametrize(
    ("limit", "rows", "is_exhausted"), [(2, 2, False), (0, 0, False), (9, 3, True), (None, 3, True)]
)
def test_a_limited_reader_reports_whether_its_source_was_exhausted(limit, rows, is_exhausted):
    reader = control.ReaderWithLimit(create_range_dataset(3).reader(), limit)
    with TaskGroup() as group:
        _, finished = control.pipe_and_output(reader, create_sink_writer(), final_outputs=reader.data_finished())
    LocalSession().run(group)
    assert (len(fetch_lists("sink")[0]), finished.fetch()) == (rows, is_exhausted)


def test_composite_delayed_and_timed_readers():
    class RangeReaderBuilder(control.ReaderBuilder):
        def new_reader(self, count):
            return create_range_dataset(count)

    both = control.CompositeReader(["a", "b"], [create_range_dataset(2).reader(), CountUntil(5)])
    assert both.schema().field_names() == ["a:v", "b:iter"]
    assert read_batches(both) == [[[0], 0], [[1], 1]]
    assert read_batches(control.CompositeReaderBuilder("ab", [RangeReaderBuilder()] * 2).new_reader(count=1)) == [
        [[0], [0]]
    ]
    assert (
        len(read_batches(control.ReaderWithTimeLimit(control.ReaderWithDelay(control.CounterReader(), 0.02), 0.1))) <= 5
    )


def test_a_failing_processor_is_an_error_with_its_tasks_name():
    def add_mismatched_dtypes(record):
        ops.Add([record.v(), ops.Const(1.5)])
        return record

    thread_count = threading.active_count()
    with TaskGroup() as group:
        counts = pipe(control.CounterReader(), processor=lambda record: schema.Struct(("v", record.iter())))
        pipe(pipe(counts, processor=add_mismatched_dtypes), create_sink_writer())
    with pytest.raises(TypeError, match=r"record.v\(\), ops.Const\(1.5\).*\n  in task 'local/add_mismatched_dtypes'"):
        LocalSession().run(group)
    assert threading.active_count() == thread_count


def test_a_queue_without_a_consumer_or_a_producer_deadlocks():
    with core.NamingContext(), TaskGroup() as group:
        pipe(create_range_dataset(5).reader(), capacity=2, name="source")
        pipe(Queue(2, schema.Struct(("v", np.int64)), "idle"), create_sink_writer(), name="drain")
        with pytest.raises(BuildError, match="no writer"):
            pipe(Queue(2))
    with pytest.raises(RunError, match="deadlock") as caught:
        LocalSession().run(group)
    assert "task 'local/source' waits to write to the full queue 'local/source/queue/handler'" in str(caught.value)
    assert "task 'local/drain' waits to read the empty queue 'idle/handler'" in str(caught.value)


class Model:
    def score_batch(self, record):
        return record


def test_a_pipes_task_is_named_after_its_processor_output_or_input():
    with core.NamingContext():
        net = build_negation_net()
        net_processor = control.NetProcessor(net, name="mine")
        with TaskGroup() as group:
            queue = pipe(create_range_dataset(1).reader(), Queue(1))
            for processor in (None, double_values, halve_values, lambda record: record, Model().score_batch, net):
                pipe(queue, processor=processor)
            pipe(queue, processor=net_processor, num_threads=2)
    names = [
        "pipe_into:Queue",
        "pipe_from:Queue",
        "double_values",
        "halve_values",
        __name__,
        "Model.score_batch",
        "proc",
        "mine",
    ]
    assert [task.name for task in group.tasks()] == [f"local/{name}" for name in names]
    assert [renames["out"] for renames in net_processor.blob_maps()] == ["local/mine/t:0/out", "local/mine/t:1/out"]
    assert {"local/mine/t:1/dequeue", "local/mine/t:1/enqueue"} <= {
        net.Name() for net in group.tasks()[-1].get_step().Nets()
    }


@pytest.mark.parametrize("failing_row", [None, 0, 31_337, 99_999])
def test_many_producers_and_consumers_lose_and_repeat_no_row(failing_row):
    def assert_not_failing_row(record):
        ops.Assert(
            ops.NE([record.v(), ops.Const(-1 if failing_row is None else failing_row)]), [], error_msg="injected"
        )
        return record

    thread_count = threading.active_count()
    writer = create_sink_writer()
    with TaskGroup() as group:
        first = Queue(3, num_dequeue_records=2)
        second = Queue(5)
        for part, (start, stop, size) in enumerate([(0, 1000, 1), (1000, 40_000, 17), (40_000, 100_000, 64)]):
            pipe(
                create_dataset(f"part{part}", np.arange(start, stop)).reader(batch_size=size),
                first,
                num_threads=part + 1,
            )
        pipe(first, second, processor=assert_not_failing_row, num_runtime_threads=2)
        pipe(first, second, processor=assert_not_failing_row)
        pipe(second, writer, num_threads=2)
        pipe(pipe(second, capacity=1), writer)
    if failing_row is None:
        LocalSession().run(group)
        assert np.array_equal(np.sort(workspace.FetchBlob("sink")), np.arange(100_000))
    else:
        with pytest.raises(AssertionError, match="injected"):
            LocalSession().run(group)
        (rows,) = fetch_lists("sink")
        assert len(set(rows)) == len(rows)
        assert failing_row not in rows
    assert threading.active_count() == thread_count
