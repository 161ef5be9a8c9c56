package harness

import (
	"strings"
	"sync"
	"testing"

	"github.com/slatekv/slatekv/manifest"
)

// Pages is what the name of a page of the manifest contains.
const Pages = ".page"

// pageUnits maps the URLs of stores to the units that tests have chosen for them.
var pageUnits sync.Map

func init() {
	usual := manifest.PageUnit
	manifest.PageUnit = func(url string) int {
		unit := usual(url)
		pageUnits.Range(func(store, chosen any) bool {
			if strings.HasPrefix(url+"/", store.(string)+"/") {
				unit = chosen.(int)
			}
			return true
		})
		return unit
	}
}

// UsePages gives pages to the manifests of even tiny databases at url or below it, until
// the test ends. With a unit of 4 bytes, a page holds an entry or two.
func UsePages(tb testing.TB, url string, unit int) {
	pageUnits.Store(url, unit)
	tb.Cleanup(func() { pageUnits.Delete(url) })
}
