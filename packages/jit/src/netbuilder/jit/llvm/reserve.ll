declare ptr @PyMem_RawMalloc(i64)
declare void @PyMem_RawFree(ptr)
declare i32 @madvise(ptr, i64, i32)

; Make %buffer writable with a capacity of %bytes, and preserve its first %preserved bytes. A new allocation has %extra
; more bytes, and is aligned to 64. Returns the address of the data, or null if the allocation fails.
define internal ptr @reserve(ptr %buffer, i64 %bytes, i64 %preserved, i64 %extra) noinline nounwind {
  %old.data = load ptr, ptr %buffer
  %capacity.address = getelementptr i64, ptr %buffer, i64 1
  %capacity = load i64, ptr %capacity.address
  %is.empty = icmp eq i64 %bytes, 0
  %required = select i1 %is.empty, i64 1, i64 %bytes
  %has.capacity = icmp ule i64 %required, %capacity
  br i1 %has.capacity, label %reuse, label %check, !prof !0
reuse:
  ret ptr %old.data
check:
  %is.addressable = icmp ult i64 %required, 281474976710656
  br i1 %is.addressable, label %allocate, label %fail
allocate:
  %new.capacity = add i64 %required, %extra
  %padded = add i64 %new.capacity, 64
  %allocation = call ptr @PyMem_RawMalloc(i64 %padded)
  %failed = icmp eq ptr %allocation, null
  br i1 %failed, label %fail, label %measure
fail:
  ret ptr null
measure:
  %is.large = icmp uge i64 %padded, 4194304
  br i1 %is.large, label %advise, label %install
advise: ; Like NumPy, ask for huge pages (MADV_HUGEPAGE), from a boundary of 64 KiB. A system without them refuses.
  %start = ptrtoint ptr %allocation to i64
  %negated.start = sub i64 0, %start
  %skipped = and i64 %negated.start, 65535
  %first.page = getelementptr i8, ptr %allocation, i64 %skipped
  %advised = sub i64 %padded, %skipped
  %status = call i32 @madvise(ptr %first.page, i64 %advised, i32 14)
  br label %install
install:
  %owner = ptrtoint ptr %allocation to i64
  %negated = sub i64 0, %owner
  %padding = and i64 %negated, 63
  %data = getelementptr i8, ptr %allocation, i64 %padding
  call void @llvm.memcpy.p0.p0.i64(ptr %data, ptr %old.data, i64 %preserved, i1 false)
  %owner.address = getelementptr i64, ptr %buffer, i64 2
  %old.owner = load i64, ptr %owner.address
  %was.owned = icmp sgt i64 %old.owner, 0
  %old.allocation = inttoptr i64 %old.owner to ptr
  %garbage = select i1 %was.owned, ptr %old.allocation, ptr null
  call void @PyMem_RawFree(ptr %garbage)
  store ptr %data, ptr %buffer
  store i64 %new.capacity, ptr %capacity.address
  store i64 %owner, ptr %owner.address
  ret ptr %data
}
