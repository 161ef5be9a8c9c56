// Package objstore is the small interface through which slatekv reaches an
// object store, with stores in memory and in a folder.
//
// Cloud providers live in sub-packages, and register their URL schemes when
// imported:
//
//	import _ "github.com/slatekv/slatekv/objstore/s3"
//
// # Two layers
//
// A [Store] makes one attempt at each request, and sorts its failure into one of
// this package's errors. A [Client] wraps any Store, and adds what all of them need:
// retries, timeouts, limits on requests and bytes in flight, counting, and hedging,
// which is sending a second copy of a request that is slow.
//
// # What the engine relies on
//
//   - A Put is atomic and durable, and every later read sees it.
//   - The store itself enforces a Put's [Condition]. That is the only way in which
//     processes exclude each other, so [Probe] tests it.
//   - ErrNotExist means that the store was reached and lacks the object.
//   - A write that fails may have been applied, or may yet be.
//   - An [Appender] puts the appends of all processes to one object in a single order.
//   - No URL or error holds credentials.
//
// # Who owns what
//
// Whoever opens a Store closes it. A Client takes that over, and its Close also waits
// for the hedged requests that are still running. A [Limiter] and a [Meter] may be
// shared by many clients, and need no closing.
//
// # Sub-packages
//
// The providers are s3, gcs and azure, and all imports the three. storetest has the
// conformance suite that a new store must pass, and a store that fails on purpose.
// Below internal, address checks URLs and names, remote has the HTTP transport and
// logins of all providers, cloud is what gcs and azure share, and transfer carries an
// attempt's progress from a store to its client.
package objstore
