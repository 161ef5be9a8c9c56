(module
  (memory (export "memory") 1)
  (func (export "buffer") (param i32) (result i32) (i32.const 0))
  (func (export "merge") (param i32 i32 i32 i32) (result i64) (i64.const 0))
  (func $spin (loop (br 0)))
  (start $spin))
