package sim

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/cluster"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore/storetest"
)

var groups = flag.Uint64("groups", 0, "how many groups of nodes to simulate (default 16, or 4 with -short)")

// TestOneDatabase runs nodes that come, go, die and freeze, over a network that drops, delays
// and partitions, and demands that together they behave as one writer.
func TestOneDatabase(t *testing.T) {
	var failures atomic.Int32
	var runs errgroup.Group
	runs.SetLimit(runtime.GOMAXPROCS(0))
	for i := uint64(0); i < share(*groups, 16, 4) && failures.Load() < enoughFailures; i++ {
		runs.Go(func() error {
			if !t.Run(fmt.Sprint("seed=", *first+i), func(t *testing.T) { simulateGroup(t, *first+i) }) {
				failures.Add(1)
			}
			return nil
		})
	}
	_ = runs.Wait() // failures go to t
}

// A group is the nodes of one database, and all that their clients saw.
type group struct {
	*harness.World
	ledger
	network  *harness.Network
	faults   storetest.Faults
	options  db.Options
	storming context.Context
	hosts    atomic.Int32

	mu    sync.Mutex
	trace strings.Builder
	nodes map[*harness.Node]bool
}

func (g *group) notef(format string, args ...any) {
	g.mu.Lock()
	defer g.mu.Unlock()
	fmt.Fprintf(&g.trace, "%s %s\n", time.Now().Format("04:05.0000"), fmt.Sprintf(format, args...))
}

func (g *group) Write(line []byte) (int, error) {
	g.notef("%s", line[:len(line)-1])
	return len(line), nil
}

func simulateGroup(t *testing.T, seed uint64) {
	g := &group{nodes: map[*harness.Node]bool{}}
	defer func() {
		if t.Failed() {
			t.Logf("the trace ends:\n%s", g.trace.String()[max(g.trace.Len()-100<<10, 0):])
		}
	}()
	harness.Story(t, func(w *harness.World) {
		d := newDice(seed)
		if seed%3 == 1 {
			w.Store = newFolder(w.Store)
		}
		g.World, g.network = w, harness.NewNetwork()
		g.faults = storetest.Faults{Latency: d.upTo(40 * time.Millisecond), Delay: d.upTo(30 * time.Millisecond)}
		if d.oneIn(2) {
			g.faults.Unavailable, g.faults.LostReply, g.faults.Late, g.faults.Hang = 0.02, 0.02, 0.01, 0.002
		}
		g.options = db.Options{
			MergeOperator: db.Int64Add(), MemtableSize: 1 << 10 << d.IntN(6), CacheRAM: 1 << 20,
			Retention: pick(d, -1, time.Hour), Lease: pick(d, 10*time.Second, time.Minute),
		}
		g.storming = w.Within(20*time.Second + d.upTo(30*time.Second))
		var places sync.WaitGroup
		for range pick(d, 2, 3, 3, 3, 4, 5) {
			d := d.fork()
			places.Go(func() { g.occupy(d) })
		}
		g.storm(d)
		places.Wait()
		g.conclude(w, g.join(d, "auditor").DB)
		w.Verify()
	})
	g.checkRegisters(t)
}

// storm troubles the network and the store, and then lets them be.
func (g *group) storm(d dice) {
	for sleep(g.storming, d.upTo(4*time.Second)) {
		a, b := g.anyNode(d), g.anyNode(d)
		if a == nil || b == nil {
			continue
		}
		way := pick(d, harness.Way{Dropped: true}, harness.Way{Dropped: true}, harness.Way{Refused: true}, harness.Way{Delay: d.upTo(time.Second)})
		switch d.IntN(8) {
		case 0:
			g.notef("%s to %s is %+v", a.Host, b.Host, way)
			g.network.Set(a.Host, b.Host, way)
		case 1:
			g.notef("%s is %+v", a.Host, way)
			g.network.Isolate(a.Host, way)
		case 2:
			g.notef("%s is reset", a.Host)
			g.network.Reset(a.Host)
		case 3:
			g.notef("all to %s is dropped", a.Host)
			g.network.Set("", a.Host, harness.Way{Dropped: true})
		case 4:
			g.intrude(d)
		default:
			g.notef("the network heals")
			g.network.Heal()
		}
	}
	g.notef("CALM")
	g.network.Heal()
}

func (g *group) anyNode(d dice) (chosen *harness.Node) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for n := range g.nodes {
		if chosen == nil || d.oneIn(2) && chosen.Stats().Role != db.RoleWriter {
			chosen = n
		}
	}
	return chosen
}

// intrude has a writer that is not a node fence the group, and write.
func (g *group) intrude(d dice) {
	g.notef("a plain writer opens")
	if plain, err := g.Process(g.options).Slowed(g.faults.Latency).TryOpen(); err == nil {
		a := access{key: pick(d, registers...), blind: true, wrote: true, value: g.unique(), called: g.tick()}
		g.file(a, plain.TryPut(a.key, a.value))
		_ = plain.Close(g.Ctx) // it may have been fenced in turn
	}
}

// join opens a node, however many tries that takes.
func (g *group) join(d dice, host string) *harness.Node {
	for range 50 {
		o, skew := g.options, d.upTo(pick(d, time.Second, time.Hour))*pick[time.Duration](d, -1, 1)
		o.Now = func() time.Time { return time.Now().Add(skew) }
		p := g.Process(o)
		p.Logger = slog.New(slog.NewTextHandler(g, nil)).With("host", host)
		p.Link.SetFaults(g.faults)
		g.Cleanup(p.Link.Wait)
		n, err := p.TryJoin(g.Ctx, g.network, host, cluster.Options{})
		g.notef("%s opens: %v", host, err)
		if err == nil {
			return n
		} else if !errors.Is(err, db.ErrUnavailable) {
			g.Errorf("%s cannot open: %v", host, err)
		}
	}
	panic(host + " never opens")
}

// occupy runs one node after another. The last must work once the faults have stopped.
func (g *group) occupy(d dice) {
	for host, last := "", false; !last; {
		if host == "" || d.oneIn(2) {
			host = fmt.Sprint("host", g.hosts.Add(1))
		}
		last = g.live(d, g.join(d, host))
		time.Sleep(d.upTo(3 * time.Second))
	}
}

func (g *group) live(d dice, n *harness.Node) (last bool) {
	g.mu.Lock()
	g.nodes[n] = true
	g.mu.Unlock()
	working, stop := context.WithCancel(g.Ctx)
	var killed atomic.Bool
	var clients sync.WaitGroup
	for i := range 3 {
		u := g.newUser(n.DB, d.fork(), fmt.Sprint(n.Host, "/", g.unique(), "/", i))
		clients.Go(func() { g.use(working, u, &killed) })
	}
	clients.Go(func() { g.watch(working, n) })

	for sleep(g.storming, d.upTo(15*time.Second)) && d.oneIn(2) {
		g.trouble(d, n)
	}
	if last = g.storming.Err() != nil; last {
		time.Sleep(45 * time.Second)
		g.mustWork(n)
	} else if d.oneIn(2) {
		g.notef("%s is KILLED", n.Host)
		killed.Store(true)
		n.Kill()
	}
	stop()
	if !killed.Load() {
		g.notef("%s closes: %v", n.Host, n.Close(g.Within(time.Minute)))
	}
	clients.Wait()
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.nodes, n)
	return last
}

// trouble freezes a node for a while, or cuts it off from the store.
func (g *group) trouble(d dice, n *harness.Node) {
	length := d.upTo(pick(d, time.Second, 4*time.Second, 25*time.Second))
	if d.oneIn(4) {
		g.notef("%s loses the store for %v", n.Host, length)
		n.Link.SetFaults(storetest.Faults{Outage: true})
		defer n.Link.SetFaults(g.faults)
	} else {
		g.notef("%s FREEZES for %v", n.Host, length)
		defer n.Freeze()()
	}
	sleep(g.storming, length)
}

func (g *group) mustWork(n *harness.Node) {
	ctx := g.Within(time.Minute)
	_ = n.Sync(ctx) // it may have a loss to report
	put, ingest := n.Put(ctx, []byte("calm"), nil), harness.Failure(n.Ingest(ctx, harness.Rows{"calm": ""}.Sorted()))
	if err := errors.Join(put, ingest, harness.Failure(n.Get(ctx, []byte("calm")))); err != nil {
		g.Errorf("%s does not work after the faults have stopped: %v", n.Host, err)
	}
}

// use makes calls until ctx ends, and allows only the errors that trouble explains.
func (g *group) use(ctx context.Context, u *user, killed *atomic.Bool) {
	for sleep(ctx, u.dice.upTo(pick(u.dice, 20*time.Millisecond, time.Second))) {
		if g.storming.Err() != nil {
			sleep(ctx, 5*time.Second)
		}
		call, cancel := context.WithTimeout(g.Ctx, pick(u.dice, 50*time.Millisecond, 2*time.Second, time.Minute, time.Minute))
		what, err := u.act(call)
		cancel()
		g.notef("%s: %s: %v", u.name, what, err)
		explained := err == nil || killed.Load() || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, db.ErrUnavailable) ||
			errors.Is(err, db.ErrExpired) || errors.Is(err, db.ErrLost) && strings.Contains(err.Error(), "NoWait") || errors.Is(err, db.ErrClosed) && ctx.Err() != nil
		if !explained || errors.Is(err, errWrong) {
			g.Errorf("%s: %s: %v", u.name, what, err)
		}
	}
}

// watch checks that a feed gives what every other feed does, and no write twice.
func (g *group) watch(ctx context.Context, n *harness.Node) {
	for after := n.Stats().Durable; ctx.Err() == nil && n.Err() == nil; sleep(ctx, time.Second) {
		feed, err := n.Feed(ctx, max(after, n.Stats().Oldest))
		if err != nil {
			continue
		}
		for c, err := feed.Next(ctx); err == nil; c, err = feed.Next(ctx) {
			if err := g.fed(c); err != nil || c.Seq <= after {
				g.Errorf("the feed of %s gave write %d after %d: %v", n.Host, c.Seq, after, err)
			}
			after = c.Seq
		}
		feed.Close()
		after = max(after, n.Stats().Durable)
	}
}

// doubtfulRegisterModel lets a write whose outcome is unknown have had no effect.
var doubtfulRegisterModel = porcupine.Model{
	Init: registerModel.Init,
	Step: func(held, input, output any) (bool, any) {
		legal, next := registerModel.Step(held, input, output)
		return legal || input.(access).unknown != 0, next
	},
}

// checkRegisters makes sure that the calls on all nodes together are linearizable.
func (l *ledger) checkRegisters(t *testing.T) {
	for _, key := range registers {
		var ops []porcupine.Operation
		for _, a := range l.accesses {
			if a.key != key {
				continue
			}
			if a.unknown != 0 {
				a.returned = math.MaxInt64
			}
			ops = append(ops, porcupine.Operation{Input: a, Call: int64(a.called), Return: int64(a.returned)})
		}
		if result := porcupine.CheckOperationsTimeout(doubtfulRegisterModel, ops, time.Minute); result != porcupine.Ok {
			t.Errorf("the history of register %s is not shown to be linearizable: %s", key, result)
		}
	}
}
