(module (import "slatekv" "refuel" (func (result i32))))
