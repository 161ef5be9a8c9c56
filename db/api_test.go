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

	"github.com/slatekv/slatekv/db"
)

// Documentation cannot show the fields and methods of an internal type.
func TestPublicTypesAndSignaturesNameNoInternalType(t *testing.T) {
	plain := map[string]reflect.Type{"Seq": reflect.TypeFor[db.Seq](), "KeyID": reflect.TypeFor[db.KeyID](), "Budget": reflect.TypeFor[db.Budget]()}
	for name, alias := range plain {
		if reflect.PointerTo(alias).NumMethod() > 0 {
			t.Errorf("%s has methods", name)
		}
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
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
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
				case *ast.TypeSpec:
					return plain[n.Name.Name] == nil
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

func TestLowGenerationIsToldTheHighest(t *testing.T) {
	inEstate(t, func(e *estate) {
		o := e.options()
		o.Generation = 7
		e.openWith("p", o)
		o.Generation = 3
		_, err := db.Open(e.ctx, e.url("p"), o)
		for _, err := range []error{err, db.Destroy(e.ctx, e.url("p"), o)} {
			low, ok := errors.AsType[*db.GenerationError](err)
			if !ok || *low != (db.GenerationError{Highest: 7, Offered: 3}) {
				e.Fatalf("got %v", err)
			}
			e.fails(low, db.ErrFenced, "generation 7")
			if _, ok := errors.AsType[*db.CorruptError](err); ok {
				e.Fatalf("%v passes for damage", err)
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
