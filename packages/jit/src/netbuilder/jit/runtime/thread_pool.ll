; The thread pool. Its threads never take the GIL.
;
; A kernel is split into partitions, and each thread claims the next free one: the caller from the front, the workers
; from the back. So the caller never waits for a worker that has not started, and results do not depend on which thread
; ran which partition.

; The words of the pool. The current job:
;   0  the first free partition, and in the upper half the end of the free ones
;   1  the function
;   2  its arguments
;   3  the number of partitions
;   4  the number of completed ones
; On a cache line of their own:
;   8  whether the pool is busy
;   9  the number of sleeping workers
;  10  whether one of them is being woken
;  11  the lock on which they sleep
@pool = internal global [16 x i64] zeroinitializer, align 128

declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare ptr @PyThread_allocate_lock()
declare i64 @PyThread_start_new_thread(ptr, ptr)
declare i32 @sched_yield()

; Claim and run one partition. Returns false if none is free.
define internal i1 @run_partition(i1 %from.back) {
entry:
  %free.range.address = getelementptr i64, ptr @pool, i64 0
  %function.address = getelementptr i64, ptr @pool, i64 1
  %arguments.address = getelementptr i64, ptr @pool, i64 2
  %partition.count.address = getelementptr i64, ptr @pool, i64 3
  %completed.count.address = getelementptr i64, ptr @pool, i64 4
  br label %poll
poll:
  %range = load atomic i64, ptr %free.range.address monotonic, align 8
  %first = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %has.free = icmp ult i64 %first, %end
  br i1 %has.free, label %claim, label %none
claim:
  %delta = select i1 %from.back, i64 -4294967296, i64 1
  %remaining = add i64 %range, %delta
  %exchange = cmpxchg ptr %free.range.address, i64 %range, i64 %remaining acquire monotonic
  %is.claimed = extractvalue {i64, i1} %exchange, 1
  br i1 %is.claimed, label %execute, label %poll
execute:
  %last = sub i64 %end, 1
  %partition = select i1 %from.back, i64 %last, i64 %first
  %function = load ptr, ptr %function.address
  %arguments = load ptr, ptr %arguments.address
  %partition.count = load i64, ptr %partition.count.address
  call void %function(ptr %arguments, i64 %partition, i64 %partition.count)
  %completed = atomicrmw add ptr %completed.count.address, i64 1 release
  ret i1 true
none:
  ret i1 false
}

; Wake one sleeping worker, which wakes the next.
define internal void @wake_worker() {
entry:
  %sleeper.count.address = getelementptr i64, ptr @pool, i64 9
  %is.waking.address = getelementptr i64, ptr @pool, i64 10
  %sleep.lock.address = getelementptr i64, ptr @pool, i64 11
  %sleepers = load atomic i64, ptr %sleeper.count.address monotonic, align 8
  %has.sleepers = icmp sgt i64 %sleepers, 0
  br i1 %has.sleepers, label %claim, label %end
claim:
  %was.waking = atomicrmw xchg ptr %is.waking.address, i64 1 acq_rel
  %is.first = icmp eq i64 %was.waking, 0
  br i1 %is.first, label %release, label %end
release:
  %lock = load ptr, ptr %sleep.lock.address
  call void @PyThread_release_lock(ptr %lock)
  br label %end
end:
  ret void
}

; A worker sleeps after 8192 idle spins, which take some hundred microseconds. It yields its core after every 256, so
; that it does not delay the threads of BLAS, which the caller may be using.
define internal void @worker_main(ptr %unused) {
entry:
  %sleeper.count.address = getelementptr i64, ptr @pool, i64 9
  %is.waking.address = getelementptr i64, ptr @pool, i64 10
  %sleep.lock.address = getelementptr i64, ptr @pool, i64 11
  br label %sleep
sleep:
  %sleepers.before = atomicrmw add ptr %sleeper.count.address, i64 1 acq_rel
  %lock = load ptr, ptr %sleep.lock.address
  %acquired = call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  %sleepers.after = atomicrmw sub ptr %sleeper.count.address, i64 1 acq_rel
  store atomic i64 0, ptr %is.waking.address release, align 8
  call void @wake_worker()
  br label %spin
spin:
  %spin.count = phi i64 [0, %sleep], [0, %spin], [%next.spin.count, %idle], [%next.spin.count, %yield]
  %has.run = call i1 @run_partition(i1 true)
  br i1 %has.run, label %spin, label %idle
idle:
  call void @llvm.x86.sse2.pause()
  %next.spin.count = add i64 %spin.count, 1
  %phase = and i64 %next.spin.count, 255
  %should.yield = icmp eq i64 %phase, 0
  br i1 %should.yield, label %yield, label %spin
yield:
  %status = call i32 @sched_yield()
  %spin.limit.reached = icmp uge i64 %next.spin.count, 8192
  br i1 %spin.limit.reached, label %sleep, label %spin
}

; Call %function for each partition: on the pool if %is.parallel and the pool is idle, and otherwise on this thread.
define void @parallel_for(ptr %function, ptr %arguments, i64 %partition.count, i1 %is.parallel) {
entry:
  %free.range.address = getelementptr i64, ptr @pool, i64 0
  %function.address = getelementptr i64, ptr @pool, i64 1
  %arguments.address = getelementptr i64, ptr @pool, i64 2
  %partition.count.address = getelementptr i64, ptr @pool, i64 3
  %completed.count.address = getelementptr i64, ptr @pool, i64 4
  %is.busy.address = getelementptr i64, ptr @pool, i64 8
  br i1 %is.parallel, label %acquire, label %serial
acquire:
  %was.busy = atomicrmw xchg ptr %is.busy.address, i64 1 acquire
  %is.acquired = icmp eq i64 %was.busy, 0
  br i1 %is.acquired, label %publish, label %serial
serial:
  %partition = phi i64 [0, %entry], [0, %acquire], [%next.partition, %serial]
  call void %function(ptr %arguments, i64 %partition, i64 %partition.count)
  %next.partition = add i64 %partition, 1
  %has.next = icmp ult i64 %next.partition, %partition.count
  br i1 %has.next, label %serial, label %end
publish:
  store ptr %function, ptr %function.address
  store ptr %arguments, ptr %arguments.address
  store i64 %partition.count, ptr %partition.count.address
  store atomic i64 0, ptr %completed.count.address monotonic, align 8
  %range = shl i64 %partition.count, 32
  store atomic i64 %range, ptr %free.range.address release, align 8
  call void @wake_worker()
  br label %execute
execute:
  %has.run = call i1 @run_partition(i1 false)
  br i1 %has.run, label %execute, label %wait
wait:
  %spin.count = phi i64 [0, %execute], [%next.spin.count, %idle], [0, %yield]
  %completed = load atomic i64, ptr %completed.count.address acquire, align 8
  %is.complete = icmp eq i64 %completed, %partition.count
  br i1 %is.complete, label %release, label %idle
idle:
  call void @llvm.x86.sse2.pause()
  %next.spin.count = add i64 %spin.count, 1
  %spin.limit.reached = icmp eq i64 %next.spin.count, 1000
  br i1 %spin.limit.reached, label %yield, label %wait
yield:
  %status = call i32 @sched_yield()
  br label %wait
release:
  store atomic i64 0, ptr %is.busy.address release, align 8
  br label %end
end:
  ret void
}

; Start %worker.count threads, and return the address of @parallel_for.
define i64 @run(ptr %unused, i64 %worker.count) {
entry:
  %sleep.lock.address = getelementptr i64, ptr @pool, i64 11
  %lock = call ptr @PyThread_allocate_lock()
  %acquired = call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  store ptr %lock, ptr %sleep.lock.address
  br label %test
test:
  %started.count = phi i64 [0, %entry], [%next.count, %start]
  %has.next = icmp slt i64 %started.count, %worker.count
  br i1 %has.next, label %start, label %end
start:
  %thread = call i64 @PyThread_start_new_thread(ptr @worker_main, ptr null)
  %next.count = add i64 %started.count, 1
  br label %test
end:
  ret i64 ptrtoint (ptr @parallel_for to i64)
}
