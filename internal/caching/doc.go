// Package caching has no code. Its folder holds the two tiers that package cache is
// built from, and only that package makes and closes them.
//
//   - rowcache keeps the most often read rows in memory that Go's collector never scans.
//   - diskcache keeps pages of tables in a file on a local disk, across restarts.
//
// Neither knows of a store or runs a goroutine, and each stays within the budget that it
// is given. Either may forget anything at any time. rowcache never returns a row that is
// wrong for the generation that was asked for. diskcache may return wrong bytes after a
// power cut, so its caller checks them.
package caching
