package settings

import (
	"path/filepath"
	"testing"
)

func TestATildeIsTheHomeFolderAndAVariableIsRefused(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Setenv("SLATEKV_CACHE_DIR", "~/cache")
	if s, err := Load(""); err != nil || s.db.CacheDir != filepath.Join(home, "cache") {
		t.Errorf("got %+v, %v", s, err)
	}
	for _, path := range []string{"$HOME/cache", "~ann/cache", `%TEMP%\cache`} {
		t.Setenv("SLATEKV_CACHE_DIR", path)
		if _, err := Load(""); err == nil {
			t.Errorf("%s was accepted", path)
		}
	}
}
