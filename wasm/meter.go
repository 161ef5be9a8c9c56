package wasm

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// wazero's own time limit starts a goroutine for each call, and does not see
// recursion. So a module is rewritten before it is compiled: every function,
// loop and bulk instruction burns fuel in proportion to its size, and calls the
// host for more when it runs out. That call is where the clock is read, and
// where Go's scheduler and collector can interrupt compiled code.
//
// The rewriting also checks every count against the bytes that follow it,
// because wazero allocates by them unchecked.

// The one import of a metered module, which is function 0: refuel() i32.
const (
	hostModule = "slatekv"
	hostRefuel = "refuel"
)

const (
	header    = "\x00asm\x01\x00\x00\x00"
	maxLocals = 1 << 20 // in all functions together
	maxTable  = 1 << 16 // entries, in all tables together
)

// The sections, as the WebAssembly specification numbers them.
const (
	customSection byte = iota
	typeSection
	importSection
	functionSection
	tableSection
	memorySection
	globalSection
	exportSection
	startSection
	elementSection
	codeSection
	dataSection
	dataCountSection
)

var sectionOrder = []byte{
	typeSection, importSection, functionSection, tableSection, memorySection, globalSection,
	exportSection, startSection, elementSection, dataCountSection, codeSection, dataSection,
}

// A meter rewrites one module.
type meter struct {
	copier
	types, globals  uint64 // how many the module has of its own; those added follow them
	locals, entries uint64
}

// metered returns module with fuel added, and without its custom sections.
func metered(module []byte) ([]byte, error) {
	rest, ok := bytes.CutPrefix(module, []byte(header))
	if !ok {
		return nil, errors.New("it is not a binary WebAssembly module")
	}
	m := &meter{copier: copier{in: rest}}
	sections := map[byte][]byte{}
	for len(m.in) > 0 {
		id := m.readByte()
		if id > dataCountSection || id != customSection && sections[id] != nil {
			m.fail("section %d is unknown or repeated", id)
		}
		sections[id] = m.read(m.readUint())
	}
	m.emit([]byte(header)...)
	for _, id := range sectionOrder {
		body := sections[id]
		if body == nil && (id == typeSection || id == importSection || id == globalSection) {
			body = []byte{0}
		}
		if body != nil {
			m.emit(id)
			m.sized(body, func() { m.section(id) })
		}
	}
	return m.out, m.err
}

func (m *meter) section(id byte) {
	switch id {
	case typeSection:
		m.types = m.extend(1, m.functionType)
		m.emit(0x60, 0, 1, typeI32)
	case importSection:
		if m.readUint() != 0 {
			m.fail("it has imports, but an operator gets no access to its host")
		}
		m.emit(1)
		for _, name := range []string{hostModule, hostRefuel} {
			m.out = append(append(m.out, byte(len(name))), name...)
		}
		m.out = binary.AppendUvarint(append(m.out, 0), m.types)
	case functionSection:
		m.vector(m.typeIndex)
	case tableSection:
		m.vector(m.table)
	case memorySection:
		m.vector(func() { m.limits() })
	case globalSection:
		m.globals = m.extend(2, func() { m.valueType(); m.byte(); m.expression() })
		for range 2 { // the fuel, and a place to keep a length
			m.emit(typeI32, 1, opI32Const, 0, opEnd)
		}
	case exportSection:
		m.vector(m.export)
	case startSection:
		m.functionIndex()
	case elementSection:
		m.vector(m.element)
	case dataCountSection:
		m.uint()
	case codeSection:
		m.vector(func() { m.sized(m.read(m.readUint()), m.function) })
	case dataSection:
		m.vector(m.data)
	}
}

func (m *meter) functionType() {
	if m.byte() != 0x60 {
		m.fail("it has a type that is not a function's")
	}
	m.vector(m.valueType)
	m.vector(m.valueType)
}

func (m *meter) valueType() {
	if t := m.byte(); (t < typeF64 || t > typeI32) && t != typeFuncRef && t != typeExternRef {
		m.fail("value type %#x is not supported", t)
	}
}

func (m *meter) limits() (least uint64) {
	bounded, least := m.byte(), m.uint()
	if bounded > 1 {
		m.fail("shared and 64-bit memories are not supported")
	} else if bounded == 1 {
		m.uint()
	}
	return least
}

func (m *meter) table() {
	m.valueType()
	m.entries += m.limits()
	if m.entries > maxTable {
		m.fail("its tables have more than %d entries", maxTable)
	}
}

func (m *meter) export() {
	m.bytes()
	switch m.byte() {
	case 0:
		m.functionIndex()
	case 3:
		m.globalIndex()
	default:
		m.uint()
	}
}

func (m *meter) element() {
	const passive, explicit, expressions = 1, 2, 4
	flags := m.uint()
	if flags&passive == 0 {
		if flags&explicit != 0 {
			m.uint()
		}
		m.expression()
	}
	if flags&(passive|explicit) != 0 {
		m.byte()
	}
	if flags&expressions != 0 {
		m.vector(m.expression)
	} else {
		m.vector(m.functionIndex)
	}
}

func (m *meter) data() {
	const passive, explicit = 1, 2
	flags := m.uint()
	if flags == explicit {
		m.uint()
	}
	if flags != passive {
		m.expression()
	}
	m.bytes()
}

// functionIndex makes way for the import, which no index can then name.
func (m *meter) functionIndex() { m.out = binary.AppendUvarint(m.out, m.readUint()+1) }

func (m *meter) typeIndex() { m.out = binary.AppendUvarint(m.out, m.readTypeIndex()) }

// readTypeIndex makes a check for want of which wazero panics.
func (m *meter) readTypeIndex() uint64 {
	index := m.readUint()
	if index >= m.types {
		m.fail("it has no type %d", index)
	}
	return index
}

// globalIndex keeps the module from naming the fuel.
func (m *meter) globalIndex() {
	if index := m.uint(); index >= m.globals {
		m.fail("it has no global %d", index)
	}
}
