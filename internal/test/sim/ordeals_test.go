package sim

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// An ordeal is one trouble by itself, which the last writer meets after the storm.
// Since nothing else goes wrong, no error is excused.
type ordeal string

const (
	noOrdeal    ordeal = ""
	thinLink    ordeal = "a thin link"
	fullStore   ordeal = "a full store"
	brokenTable ordeal = "a damaged table"
)

// undergo needs a database that no other process and no checkpoint holds.
func (p *process) undergo() {
	if p.ordeal == noOrdeal || !p.collect(p.url) {
		return
	}
	defer p.outliveHistory()
	o := p.writerOptions()
	o.NoUpkeep, o.PollInterval = false, longestPoll
	o.Lease = time.Hour // or a full store would free garbage by letting the pin lapse
	c := p.open(o)
	if c == nil {
		return
	}
	defer c.close(c.db.Close)
	c.notef("meets %s", p.ordeal)
	switch p.ordeal {
	case thinLink:
		c.sendSlowly()
	case fullStore:
		c.collectWhenFull()
	case brokenTable:
		c.breakAndRepair()
	}
	c.lodge("after", nil)
	c.readAll()
}

// lodge puts a row outside the model in a table.
func (c *client) lodge(key string, value []byte) {
	c.try("put "+key, func(ctx context.Context) error { return c.db.Put(ctx, []byte("y-"+key), value) })
	c.try("flush", c.db.Flush)
}

// sendSlowly stores a row that takes longer to send than any request may be silent.
func (c *client) sendSlowly() {
	const bitsPerSecond, seconds = 64_000, 20
	value := make([]byte, bitsPerSecond/8*seconds)
	for i := range value {
		value[i] = byte(c.dice.Uint32())
	}
	c.link.SetFaults(storetest.Faults{Link: storetest.NewLink(bitsPerSecond)})
	defer c.link.SetFaults(calmWeather)
	c.lodge("large", value)
}

// tableNames returns the names of the database's tables in the store, live or not.
func (c *client) tableNames() (names []string) {
	c.try("list the tables", func(ctx context.Context) error {
		for attrs, err := range objstore.NewClient(c.Store, objstore.ClientOptions{}).ListAll(ctx, "db/") {
			if err != nil {
				return err
			}
			if isTable(attrs.Name) {
				names = append(names, attrs.Name)
			}
		}
		return nil
	})
	return names
}

// collectWhenFull lets go of old tables only once the store takes no write, not even
// that of a pin. They must be deleted all the same.
func (c *client) collectWhenFull() {
	c.lodge("garbage", nil)
	snapshot, _ := c.snapshot(byDefault)
	if snapshot == nil {
		return
	}
	// A full compaction replaces every table, but leaves live values and unchanged pages where they are.
	old := slices.DeleteFunc(c.tableNames(), func(name string) bool { return !strings.HasSuffix(name, ".sst") })
	c.try("compact", c.compactAll)
	c.outliveHistory()
	c.link.SetFaults(storetest.Faults{Full: true})
	defer c.link.SetFaults(calmWeather)
	snapshot.Close()
	time.Sleep(3 * time.Minute)
	c.readAll()
	if slices.ContainsFunc(c.tableNames(), func(name string) bool { return slices.Contains(old, name) }) {
		c.failf("GC frees nothing while the store is full")
	}
}

// breakAndRepair damages or removes a table beneath the writer, and takes it from a backup.
func (c *client) breakAndRepair() {
	c.lodge("victim", nil)
	c.try("compact", c.compactAll)
	time.Sleep(time.Minute) // for upkeep to come to rest
	backup, admin := c.URLOf("spare"), db.AdminOptions{Options: *c.options()}
	c.try("damage and repair", func(ctx context.Context) error {
		if _, err := db.Backup(ctx, backup, db.Source{URL: c.url}, &admin); err != nil {
			return err
		}
		if err := c.damageTable(ctx); err != nil {
			return err
		}
		report, err := db.Repair(ctx, c.url, &db.RepairOptions{AdminOptions: admin, From: backup})
		if err == nil && (len(report.Tables) != 1 || !report.Tables[0].Restored) {
			c.failf("the repair of one table reports %+v", report)
		}
		return errors.Join(err, db.Destroy(ctx, backup, &admin.Options))
	})
	c.verify(c.url)
}

func (c *client) damageTable(ctx context.Context) error {
	state, err := c.readManifest(ctx)
	if err != nil {
		return err
	}
	name := "db/" + pick(c.dice, slices.Collect(state.Tables())...).ID.Name()
	if c.dice.oneIn(3) {
		return c.Store.Delete(ctx, []string{name})
	}
	stored, err := c.Store.Get(ctx, name, "")
	if err != nil {
		return err
	}
	data := slices.Clone(stored.Data)
	data[c.dice.IntN(len(data))] ^= 1
	_, err = c.Store.Put(ctx, name, data, objstore.Condition{Match: stored.Version})
	return err
}
