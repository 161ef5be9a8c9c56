;; A merge operator that sums eight-byte big-endian integers.
;; The result is at address 0, and the input from address 8 on.
(module
  (memory (export "memory") 1)

  (func (export "buffer") (param $size i32) (result i32)
    (local $missing i32) ;; pages of 64 KiB
    (local.set $missing
      (i32.sub
        (i32.shr_u (i32.add (local.get $size) (i32.const 0x10007)) (i32.const 16))
        (memory.size)))
    (if (i32.gt_s (local.get $missing) (i32.const 0))
      (then (drop (memory.grow (local.get $missing))))) ;; the host notices a failure
    (i32.const 8))

  (func (export "check") (param $operand i32) (param $size i32) (result i32)
    (i32.ne (local.get $size) (i32.const 8)))

  (func (export "merge")
    (param $key i32) (param $key_size i32) (param $parts i32) (param $count i32) (result i64)
    (local $sum i64)
    (block $done
      (loop $next
        (br_if $done (i32.eqz (local.get $count)))
        (if (i32.ne (i32.load offset=4 (local.get $parts)) (i32.const 8))
          (then (return (i64.const -1))))
        (local.set $sum
          (i64.add (local.get $sum) (call $swap (i64.load (i32.load (local.get $parts))))))
        (local.set $parts (i32.add (local.get $parts) (i32.const 8)))
        (local.set $count (i32.sub (local.get $count) (i32.const 1)))
        (br $next)))
    (i64.store (i32.const 0) (call $swap (local.get $sum)))
    (i64.const 8)) ;; address 0, size 8

  ;; Reverses the bytes of $x, since WebAssembly is little-endian.
  (func $swap (param $x i64) (result i64)
    (local.set $x
      (i64.or
        (i64.and (i64.shr_u (local.get $x) (i64.const 8)) (i64.const 0x00ff00ff00ff00ff))
        (i64.shl (i64.and (local.get $x) (i64.const 0x00ff00ff00ff00ff)) (i64.const 8))))
    (i64.or
      (i64.and (i64.rotl (local.get $x) (i64.const 16)) (i64.const 0x0000ffff0000ffff))
      (i64.and (i64.rotr (local.get $x) (i64.const 16)) (i64.const 0xffff0000ffff0000)))))
