package db_test

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

// Documentation does not show the fields and methods of an internal type. So no signature
// may name one, and the comment of an alias must name them all.
func TestPublicTypesAndSignaturesAreDocumented(t *testing.T) {
	aliases := map[string]reflect.Type{
		"Calls": reflect.TypeFor[db.Calls](), "Seq": reflect.TypeFor[db.Seq](), "KeyID": reflect.TypeFor[db.KeyID](), "Budget": reflect.TypeFor[db.Budget](),
		"Keyring": reflect.TypeFor[db.Keyring](), "BackupReport": reflect.TypeFor[db.BackupReport](), "Report": reflect.TypeFor[gc.Report](),
		"CorruptError": reflect.TypeFor[db.CorruptError](), "KeyError": reflect.TypeFor[db.KeyError](),
		"OutcomeUnknownError": reflect.TypeFor[db.OutcomeUnknownError](), "LiveWriterError": reflect.TypeFor[db.LiveWriterError](),
		"GenerationError": reflect.TypeFor[db.GenerationError](), "BypassError": reflect.TypeFor[db.BypassError](),
		"MergeOperator": reflect.TypeFor[db.MergeOperator](), "OperandChecker": reflect.TypeFor[db.OperandChecker](),
		"CompactionFilter": reflect.TypeFor[db.CompactionFilter](), "PrefixExtractor": reflect.TypeFor[db.PrefixExtractor](),
	}
	for _, folder := range []string{".", "../compactor", "../gc"} {
		names, err := filepath.Glob(folder + "/*.go")
		if err != nil || len(names) == 0 {
			t.Fatal(folder, err)
		}
		for _, name := range names {
			if strings.HasSuffix(name, "_test.go") {
				continue
			}
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
			if err != nil {
				t.Fatal(err)
			}
			hidden := map[string]bool{}
			for _, each := range file.Imports {
				from := strings.Trim(each.Path.Value, `"`)
				hidden[path.Base(from)] = strings.Contains(from, "/internal/") || strings.HasSuffix(from, "/manifest")
			}
			ast.FileExports(file)
			ast.Inspect(file, func(n ast.Node) bool {
				switch n := n.(type) {
				case *ast.BlockStmt, *ast.ValueSpec:
					return false
				case *ast.GenDecl:
					if spec, ok := n.Specs[0].(*ast.TypeSpec); ok && aliases[spec.Name.Name] != nil {
						for _, member := range members(aliases[spec.Name.Name]) {
							if !strings.Contains(n.Doc.Text(), member) {
								t.Errorf("the comment of %s leaves out %s", spec.Name, member)
							}
						}
						return false
					}
				case *ast.SelectorExpr:
					if hidden[fmt.Sprint(n.X)] {
						t.Errorf("%s shows %s.%s", name, n.X, n.Sel)
					}
				}
				return true
			})
		}
	}
}

// These conversions compile only while the aliases keep what the last release promised.
var (
	_ = struct{ Highest, Offered uint64 }(db.GenerationError{})
	_ = struct{ First, Last db.Seq }(db.BypassError{})
	_ = struct{ LeaseEnds time.Time }(db.LiveWriterError{})
	_ = db.CorruptError{Object: "", Err: db.ErrCorrupt}
	_ = db.OutcomeUnknownError{Seq: db.Seq(uint64(1)), Err: db.ErrFenced}
	_ = db.Keyring{Current: "", Keys: map[db.KeyID][]byte{}}
	_ = db.BackupReport{Seq: db.Seq(0), Tables: int(0), Bytes: int64(0), Copied: int(0), CopiedBytes: int64(0)}
	_ = gc.Report{Tables: int(0), Bytes: int64(0), Slots: int(0), Pins: int(0), Checkpoints: int(0), Objects: []string{}}

	_ db.MergeOperator    = promisedHooks(nil)
	_ db.OperandChecker   = promisedHooks(nil)
	_ db.CompactionFilter = promisedHooks(nil)
	_ db.PrefixExtractor  = promisedHooks(nil)
	_ promisedHooks       = presentHooks(nil)
)

type promisedHooks interface {
	Name() string
	Merge(dst, key []byte, parts [][]byte) ([]byte, error)
	CheckOperand(operand []byte) error
	Filter(key, value []byte) (replacement []byte, keep bool, err error)
	Prefix(key []byte) int
}

type presentHooks interface {
	db.OperandChecker
	db.CompactionFilter
	db.PrefixExtractor
}

// members returns the exported fields of a struct, or the methods of an interface.
func members(t reflect.Type) (names []string) {
	switch t.Kind() {
	case reflect.Struct:
		for field := range t.Fields() {
			if field.IsExported() {
				names = append(names, field.Name)
			}
		}
	case reflect.Interface:
		for method := range t.Methods() {
			names = append(names, method.Name)
		}
	}
	return names
}

func TestLowGenerationIsToldTheHighest(t *testing.T) {
	Story(t, func(w *World) {
		o := w.Options()
		o.Generation = 7
		w.OpenDBWith("p", o)
		o.Generation = 3
		_, err := db.Open(w.Ctx, w.URLOf("p"), o)
		for _, err := range []error{err, db.Destroy(w.Ctx, w.URLOf("p"), o)} {
			low, ok := errors.AsType[*db.GenerationError](err)
			if !ok || *low != (db.GenerationError{Highest: 7, Offered: 3}) {
				w.Fatalf("got %v", err)
			}
			w.Fails(low, db.ErrFenced, "generation 7")
			if _, ok := errors.AsType[*db.CorruptError](err); ok {
				w.Fatalf("%v passes for damage", err)
			}
		}
	})
}

func TestKeyringPrintsNoKey(t *testing.T) {
	keys := &db.Keyring{Current: "k", Keys: map[db.KeyID][]byte{"k": []byte("secret")}}
	text, err := keys.MarshalText()
	if got := fmt.Sprintf("%v %#v %s", keys, *keys, text); err != nil || got != strings.TrimSpace(strings.Repeat(`keyring["k"] `, 3)) {
		t.Fatal(got, err)
	}
}
