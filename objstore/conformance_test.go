package objstore_test

import (
	"path/filepath"
	"testing"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func open(t testing.TB, url string) objstore.Store {
	t.Helper()
	s, err := objstore.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func TestMemoryConforms(t *testing.T) {
	storetest.Run(t, func(t *testing.T) objstore.Store { return open(t, "mem://") })
}

func TestSubPrefixConforms(t *testing.T) {
	storetest.Run(t, func(t *testing.T) objstore.Store { return open(t, "mem://conformance/"+t.Name()) })
}

func TestFolderConforms(t *testing.T) {
	storetest.Run(t, func(t *testing.T) objstore.Store { return open(t, filepath.Join(t.TempDir(), "new", "db")) })
}
