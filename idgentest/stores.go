package idgentest

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/scopealias"
	"github.com/gorm-idgen/idgen/internal/txcounter"
	"github.com/gorm-idgen/idgen/internal/uuidgen"
	"github.com/gorm-idgen/idgen/strategies"
)

// A shape is the options and the range of a real strategy's keys.
type shape struct {
	options   []string
	dense     bool
	base, max int64
}

var (
	sinceEpoch   = start.Sub(time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC))
	redisSecond  = int64(sinceEpoch/time.Second) << 32
	redisOptions = []string{"prefix", "step", "mode"}

	// shapes goes by a strategy's name and mode.
	shapes = map[[2]string]shape{
		{"segment"}:          {options: []string{"prefix", "step", "scope"}, dense: true},
		{"ticket"}:           {options: []string{"prefix", "step"}, dense: true},
		{"snowflake"}:        {base: sinceEpoch.Milliseconds() << 22, max: math.MaxInt64},
		{"redis"}:            {options: redisOptions, base: redisSecond | 1<<31, max: math.MaxInt64},
		{"redis", "incr"}:    {options: redisOptions, base: redisSecond, max: math.MaxInt64},
		{"redis", "counter"}: {options: redisOptions, dense: true, max: 1<<53 - 1},
	}
)

// memory stands in for a strategy with a store.
type memory struct {
	name    string
	failure *failure
	aliases scopealias.Memory

	mu       sync.Mutex
	counters map[[2]string]int64 // by prefix and mode
}

func newMemory(name string, f *failure) *memory {
	return &memory{name: name, failure: f, counters: map[[2]string]int64{}}
}

func (m *memory) Name() string { return m.name }

func (m *memory) Open(spec strategies.Spec) (strategies.Source, error) {
	s, known := shapes[[2]string{m.name, spec.Mode}]
	if !known {
		return strategies.Source{}, fmt.Errorf("%s has no mode %q", m.name, spec.Mode)
	}
	id := [2]string{spec.Prefix, spec.Mode}
	reserve := func(_ context.Context, req strategies.Request) (strategies.Block, error) {
		if err := m.failure.err(); err != nil {
			return strategies.Block{}, err
		}
		scan, err := req.RequireScan(false) // scan.Err is ignored: a mock of a database cannot be read
		if err != nil {
			return strategies.Block{}, err
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		last := max(m.counters[id], s.base, req.Floor, scan.MaxKey)
		m.counters[id] = last + req.Count
		return strategies.Block{First: last + 1, Count: req.Count}, nil
	}
	raise := func(_ context.Context, _ strategies.Request, floor int64) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.counters[id] = max(m.counters[id], floor)
		return nil
	}
	check := func(context.Context, strategies.Request) error { return m.failure.err() }
	// InMemory, so that nothing is cached: a failure then shows at once.
	return strategies.Source{
		Reserve: reserve, Check: check, Options: s.options, Dense: s.dense, Max: s.max, Access: strategies.InMemory,
		Backend: &backend.Backend{Raise: raise, GORM: &gormbackend.Backend{Aliases: &m.aliases}},
	}, nil
}

// gapless is the real strategy for any database. It also brings the plugin its UUIDs.
type gapless struct {
	*txcounter.Store
	databases *databases
	failure   *failure
}

func (gapless) Name() string { return "gapless" }

func (g gapless) Open(strategies.Spec) (strategies.Source, error) {
	source, err := g.Source()
	gormbackend.Attach(source).Transactional = g
	backend.Get(source).GenerateIDs = g.GenerateIDs
	return source, err
}

// AddDatabase is called by db.Use, and with isUsed by idgen.Validate.
func (g gapless) AddDatabase(db *gorm.DB, isUsed bool) {
	g.Store.AddDatabase(db, isUsed)
	if !isUsed {
		g.databases.add(db)
	}
}

func (gapless) CheckSingleDatabase(*gorm.DB, string, []string) error { return nil }

func (g gapless) IncrementCounters(stmt *gorm.DB, amounts map[string]int64) (map[string]int64, error) {
	if err := g.failure.err(); err != nil {
		return nil, err
	}
	return g.Store.IncrementCounters(stmt, amounts)
}

func (g gapless) GenerateIDs(version uuid.Version, n int, yield func(int, uuidgen.Key)) error {
	if err := g.failure.err(); err != nil {
		return err
	}
	return g.databases.generateIDs(version, n, yield)
}
