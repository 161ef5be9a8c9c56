(module
  (memory (export "memory") 1)
  (func (export "buffer") (param i32) (result i32) (i32.const 0)))
