package wasm

import "encoding/binary"

// Types and instructions, as the WebAssembly specification numbers them.
const (
	typeEmpty     = 0x40
	typeExternRef = 0x6f
	typeFuncRef   = 0x70
	typeF64       = 0x7c
	typeI32       = 0x7f

	opUnreachable  = 0x00
	opNop          = 0x01
	opBlock        = 0x02
	opLoop         = 0x03
	opIf           = 0x04
	opElse         = 0x05
	opEnd          = 0x0b
	opBr           = 0x0c
	opBrIf         = 0x0d
	opBrTable      = 0x0e
	opReturn       = 0x0f
	opCall         = 0x10
	opCallIndirect = 0x11
	opDrop         = 0x1a
	opSelect       = 0x1b
	opSelectTyped  = 0x1c
	opLocalGet     = 0x20
	opLocalSet     = 0x21
	opLocalTee     = 0x22
	opGlobalGet    = 0x23
	opGlobalSet    = 0x24
	opTableGet     = 0x25
	opTableSet     = 0x26
	opFirstAccess  = 0x28 // i32.load
	opLastAccess   = 0x3e // i64.store32
	opMemorySize   = 0x3f
	opMemoryGrow   = 0x40
	opI32Const     = 0x41
	opI64Const     = 0x42
	opF32Const     = 0x43
	opF64Const     = 0x44
	opFirstNumeric = 0x45 // i32.eqz
	opI32LtS       = 0x48
	opI32Sub       = 0x6b
	opI32ShrU      = 0x76
	opLastNumeric  = 0xc4 // i64.extend32_s
	opRefNull      = 0xd0
	opRefIsNull    = 0xd1
	opRefFunc      = 0xd2
	opPrefixed     = 0xfc

	// These follow opPrefixed.
	opLastTruncate = 7
	opMemoryInit   = 8
	opDataDrop     = 9
	opMemoryCopy   = 10
	opMemoryFill   = 11
	opTableInit    = 12
	opElemDrop     = 13
	opTableCopy    = 14
	opTableSize    = 16
	opTableFill    = 17
)

// function copies a function's body. The function pays for all of its bytes when it
// is entered, and a loop for its own at each turn, so no instruction runs unpaid.
func (m *meter) function() {
	m.vector(func() {
		m.locals += m.uint()
		if m.locals > maxLocals {
			m.fail("its functions have more than %d locals", maxLocals)
		}
		m.valueType()
	})
	const free = -1
	prices := []int{m.charge()} // of each open block, as places in m.out
	for len(prices) > 0 && m.err == nil {
		switch m.instruction() {
		case opLoop:
			prices = append(prices, m.charge())
		case opBlock, opIf:
			prices = append(prices, free)
		case opEnd:
			if at := prices[len(prices)-1]; at != free {
				putWide(m.out[at:], len(m.out)-at)
			}
			prices = prices[:len(prices)-1]
		}
	}
}

// expression copies a constant expression.
func (m *meter) expression() {
	for more := true; more && m.err == nil; {
		more = m.instruction() != opEnd
	}
}

// instruction copies one instruction, and returns its first byte.
func (m *meter) instruction() byte {
	op := m.readByte()
	if op == opPrefixed {
		m.prefixed()
		return op
	}
	m.emit(op)
	switch op {
	case opUnreachable, opNop, opElse, opEnd, opReturn, opDrop, opSelect, opRefIsNull:
	case opBlock, opLoop, opIf:
		m.blockType()
	case opBr, opBrIf, opLocalGet, opLocalSet, opLocalTee, opTableGet, opTableSet, opMemorySize, opMemoryGrow:
		m.uint()
	case opBrTable:
		m.vector(func() { m.uint() })
		m.uint()
	case opCall, opRefFunc:
		m.functionIndex()
	case opCallIndirect:
		m.typeIndex()
		m.uint()
	case opSelectTyped:
		if m.uint() != 1 {
			m.fail("a select must have one type")
		}
		m.valueType()
	case opGlobalGet, opGlobalSet:
		m.globalIndex()
	case opI32Const, opI64Const:
		m.int()
	case opF32Const:
		m.emit(m.read(4)...)
	case opF64Const:
		m.emit(m.read(8)...)
	case opRefNull:
		m.valueType()
	default:
		if opFirstAccess <= op && op <= opLastAccess {
			m.uint()
			m.uint()
		} else if op < opFirstNumeric || op > opLastNumeric {
			m.fail("instruction %#x is not supported; build without SIMD, threads, exceptions and tail calls", op)
		}
	}
	return op
}

func (m *meter) blockType() {
	switch {
	case len(m.in) > 0 && m.in[0] == typeEmpty:
		m.byte()
	case len(m.in) > 0 && m.in[0]&0xc0 == 0x40: // a negative number of one byte
		m.valueType()
	default:
		putWide(m.reserve(), int(m.readTypeIndex()))
	}
}

func (m *meter) prefixed() {
	op, indexes := m.readUint(), 0
	switch op {
	case opMemoryInit, opMemoryCopy, opTableInit, opTableCopy:
		m.chargeLength()
		indexes = 2
	case opMemoryFill, opTableFill:
		m.chargeLength()
		indexes = 1
	case opDataDrop, opElemDrop, opTableSize:
		indexes = 1
	default:
		if op > opLastTruncate {
			m.fail("instruction %#x %d is not supported; tables cannot grow", opPrefixed, op)
		}
	}
	m.emit(opPrefixed, byte(op))
	for range indexes {
		m.uint()
	}
}

// charge emits a payment, and returns the place where putWide must complete it.
func (m *meter) charge() (at int) {
	m.fuel(opGlobalGet)
	m.emit(opI32Const)
	at = len(m.out)
	m.reserve()
	m.pay()
	return at
}

// chargeLength emits a payment for an eighth of the length on top of the stack.
func (m *meter) chargeLength() {
	m.length(opGlobalSet)
	m.fuel(opGlobalGet)
	m.length(opGlobalGet)
	m.emit(opI32Const, 3, opI32ShrU)
	m.pay()
	m.length(opGlobalGet)
}

// pay emits, for the fuel and a price on the stack: if fuel -= price; fuel < 0 { fuel = refuel() }.
func (m *meter) pay() {
	m.emit(opI32Sub)
	m.fuel(opGlobalSet)
	m.fuel(opGlobalGet)
	m.emit(opI32Const, 0, opI32LtS, opIf, typeEmpty, opCall, 0)
	m.fuel(opGlobalSet)
	m.emit(opEnd)
}

func (m *meter) fuel(op byte)   { m.out = binary.AppendUvarint(append(m.out, op), m.globals) }
func (m *meter) length(op byte) { m.out = binary.AppendUvarint(append(m.out, op), m.globals+1) }
