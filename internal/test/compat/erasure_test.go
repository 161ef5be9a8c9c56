package compat

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/sst"
)

// storedValues returns the values, operands and chains in every table of a database.
func storedValues(t *testing.T, name string) (values [][]byte) {
	store := samples(t)
	for object, err := range store.ListAll(t.Context(), name+"/") {
		check(t, err)
		if !strings.HasSuffix(object.Name, ".sst") {
			continue
		}
		for e, err := range must(sst.Parse(must(store.Get(t.Context(), object.Name, "")).Data, nil)).All() {
			check(t, err)
			values = append(values, bytes.Clone(e.Value))
		}
	}
	return values
}

func TestDeadRowsInTablesOfTheFirstFormatAreErased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(farFuture.AddDate(-100, 0, 0))) // simulated time starts before the samples were made
		load(t, "testdata/v1")
		stored := func(text string) bool {
			return slices.ContainsFunc(storedValues(t, "plain-backup"), func(v []byte) bool { return bytes.Contains(v, []byte(text)) })
		}
		dead := []string{rowValue(7), rowValue(120), "must not show through", "expired"}
		for _, text := range dead {
			if !stored(text) {
				t.Fatalf("the sample lacks %q", text)
			}
		}
		d := must(db.Open(t.Context(), root+"plain-backup", &db.Options{EraseWithin: 10 * time.Minute, Retention: -1}))
		defer d.Close(t.Context())
		check(t, d.Delete(t.Context(), rowKey(42)))
		time.Sleep(10 * time.Minute)
		for _, text := range append(dead, rowValue(42)) {
			if stored(text) {
				t.Errorf("the tables still hold %q", text)
			}
		}
		want := rows(false)
		delete(want, string(rowKey(42)))
		expect(t, d, want)
	})
}
