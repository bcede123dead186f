package sqlcounter

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	testCapacity = 999_999
	testSkip     = testCapacity / skipsInCapacity
)

// A testProcess has a store of its own, and answers every request for a scan with scan.
type testProcess struct {
	t       *testing.T
	store   *Store
	scan    strategies.Scan
	mu      sync.Mutex
	sources map[string]strategies.Source
}

func runOnKinds(t *testing.T, kinds []testenv.Kind, test func(*testing.T, testenv.Database, *gorm.DB)) {
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			d := testenv.NewDatabase(t, kind)
			test(t, d, d.Open(t))
		})
	}
}

func startProcess(t *testing.T, db *gorm.DB) *testProcess {
	p := &testProcess{t: t, store: Open([]*gorm.DB{db}, Settings{}), scan: strategies.Scan{AfterLoss: true}, sources: map[string]strategies.Source{}}
	t.Cleanup(func() { require.NoError(t, p.store.Close()) })
	return p
}

func (p *testProcess) openSource(name string) strategies.Source {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sources[name].Reserve == nil {
		source, err := p.store.Source(strategies.Spec{}, name, nil)
		assert.NoError(p.t, err)
		p.sources[name] = source
	}
	return p.sources[name]
}

// reserve requests one key for each name.
func (p *testProcess) reserve(names ...string) []backend.Result {
	request := strategies.Request{Count: 1, Needed: 1, Max: math.MaxInt64, Capacity: testCapacity, Scan: &p.scan}
	if len(names) == 1 {
		block, err := p.openSource(names[0]).Reserve(p.t.Context(), request)
		return []backend.Result{{Block: block, Err: err}}
	}
	var requests []backend.CounterRequest
	for _, name := range names {
		requests = append(requests, backend.CounterRequest{Counter: backend.Get(p.openSource(name)).Batch, Request: request})
	}
	return requests[0].Counter.ReserveBatch(p.t.Context(), requests)
}

func (p *testProcess) reserveKeys(names ...string) (keys []int64) {
	for _, result := range p.reserve(names...) {
		assert.NoError(p.t, result.Err)
		assert.NoError(p.t, result.Block.Warning)
		keys = append(keys, result.Block.First)
	}
	return keys
}

func buildNames(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("order,scope=", i))
	}
	return names
}

func execSQL(t *testing.T, db *gorm.DB, statement string) {
	assert.NoError(t, db.Exec(statement).Error)
}

func TestBatchIsCreatedAdvancedAndRecoveredInAFewStatements(t *testing.T) {
	runOnKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database, db *gorm.DB) {
		proxy := testenv.StartProxy(t, d.Addr)
		p := startProcess(t, d.At(proxy.Addr).Open(t))
		p.reserveKeys("other")
		names := buildNames(128)
		requireKeys := func(expected int64) {
			before := proxy.Requests.Load()
			require.Equal(t, slices.Repeat([]int64{expected}, len(names)), p.reserveKeys(names...))
			require.Less(t, proxy.Requests.Load()-before, int64(40))
		}
		requireKeys(1)
		requireKeys(2)
		execSQL(t, db, "UPDATE idgen_segments SET incarnation = 'earlier' WHERE place <> ''")
		requireKeys(3 + testSkip)
		requireKeys(4 + testSkip)
	})
}

func TestBatchGivesEachCounterItsOwnResult(t *testing.T) {
	runOnKinds(t, testenv.Servers, func(t *testing.T, _ testenv.Database, db *gorm.DB) {
		p := startProcess(t, db)
		p.reserveKeys("valid", "lost", "strided", "full")
		execSQL(t, db, "UPDATE idgen_segments SET max_id = 0 WHERE biz_type = 'lost'")
		execSQL(t, db, "UPDATE idgen_segments SET place = '1/2' WHERE biz_type = 'strided'")
		execSQL(t, db, fmt.Sprint("UPDATE idgen_segments SET max_id = ", math.MaxInt64, " WHERE biz_type = 'full'"))
		p.scan.AfterLoss = false
		results := p.reserve("valid", "lost", "strided", "full", "new", "valid")
		require.Equal(t, strategies.ScanRequiredError{AfterLoss: true}, results[1].Err)
		require.ErrorIs(t, results[3].Err, strategies.ErrExhausted)
		for index, expected := range map[int]int64{0: 2, 2: 3, 4: 1, 5: 3} {
			require.NoError(t, results[index].Err)
			require.Equal(t, expected, results[index].Block.First)
		}
	})
}

// The competitor moves a counter before every shared write, so only single writes can succeed.
func TestBatchFinishesBesideACompetitor(t *testing.T) {
	runOnKinds(t, testenv.Servers, func(t *testing.T, d testenv.Database, db *gorm.DB) {
		proxy := testenv.StartProxy(t, d.Addr)
		p := startProcess(t, d.At(proxy.Addr).Open(t))
		p.reserveKeys("a", "contended", "z")
		competitor := startProcess(t, db)
		var mu sync.Mutex
		var competitorKey int64
		proxy.Filter(func(isRequest bool, data []byte) bool {
			if isRequest && (bytes.Contains(data, []byte("FOR UPDATE) locked")) || bytes.Contains(data, []byte("contended"))) {
				mu.Lock()
				defer mu.Unlock()
				competitorKey = competitor.reserveKeys("contended")[0]
			}
			return true
		})
		keys := p.reserveKeys("a", "contended", "z")
		mu.Lock()
		defer mu.Unlock()
		require.Equal(t, []int64{2, competitorKey + 1, 2}, keys)
	})
}

func TestBatchesAndSingleRequestsLeaveNoGapOrDuplicate(t *testing.T) {
	runOnKinds(t, testenv.Servers, func(t *testing.T, _ testenv.Database, db *gorm.DB) {
		processes := []*testProcess{startProcess(t, db), startProcess(t, db)}
		var mu sync.Mutex
		keysByName := map[string][]int64{}
		var callers sync.WaitGroup
		for seed := range uint64(6) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for i := range 20 {
					names := buildNames(30)
					random.Shuffle(len(names), func(a, b int) { names[a], names[b] = names[b], names[a] })
					names = names[:20-i%2*19]
					keys := processes[seed%2].reserveKeys(names...)
					mu.Lock()
					for j, name := range names {
						keysByName[name] = append(keysByName[name], keys[j])
					}
					mu.Unlock()
				}
			})
		}
		callers.Wait()
		for name, keys := range keysByName {
			slices.Sort(keys)
			for i, key := range keys {
				require.EqualValues(t, i+1, key, name)
			}
		}
	})
}

func TestRefusedRowAffectsOnlyItsCounter(t *testing.T) {
	runOnKinds(t, testenv.Servers, func(t *testing.T, _ testenv.Database, db *gorm.DB) {
		execSQL(t, db, "CREATE TABLE idgen_segments (biz_type VARCHAR(8) PRIMARY KEY, max_id BIGINT NOT NULL)")
		results := startProcess(t, db).reserve("a", "invoices", "deliveries")
		require.Equal(t, backend.Result{Block: strategies.Block{First: 1, Count: 1, Stride: 1, CacheLimit: 7}}, results[0])
		require.EqualValues(t, 1, results[1].Block.First)
		require.ErrorContains(t, results[1].Block.Warning, "refuses the row table=invoices")
		require.ErrorContains(t, results[2].Err, "cannot add the row")
	})
}

func TestCurrentPeriodContinuesWithoutAnUnreadableTable(t *testing.T) {
	runOnKinds(t, testenv.All, func(t *testing.T, _ testenv.Database, db *gorm.DB) {
		p := startProcess(t, db)
		for _, name := range []string{"é,period=2027-01", "é,period=2027-01,scope=a", "é,period=2027-01,scope=lost", "é,period=2027-03,scope=later", "é,period=2026"} {
			p.reserveKeys(name)
		}
		execSQL(t, db, "UPDATE idgen_segments SET incarnation = 'earlier' WHERE biz_type = 'é,period=2027-01,scope=lost'")
		p.scan = strategies.Scan{MaxKey: 5, Err: errors.New("shard is down"), AfterLoss: true}
		require.ErrorContains(t, p.reserve("é,period=2027-02")[0].Err, "must start above all tables")

		p.scan.IsCurrentPeriod = true
		for name, expected := range map[string]int64{"é,period=2027-02": 6, "é,period=2027-02,scope=a": 6, "é,period=2027-02,scope=lost": 6 + testSkip} {
			result := p.reserve(name)[0]
			require.NoError(t, result.Err, name)
			require.Equal(t, expected, result.Block.First, name)
			require.Equal(t, expected > 6, result.Block.Jumped, name)
			require.ErrorIs(t, result.Block.Warning, p.scan.Err, name)
		}
		for _, name := range []string{"é,period=2027-02,scope=A", "é,period=2027-02,scope=later", "ü,period=2027-02", "é,period=2027-02-01", "é,scope=a"} {
			require.ErrorContains(t, p.reserve(name)[0].Err, "must start above all tables", name)
		}
	})
}

func TestRaiseLeavesAnEmptiedTicketTableToBeDetected(t *testing.T) {
	runOnKinds(t, []testenv.Kind{testenv.MariaDB}, func(t *testing.T, _ testenv.Database, db *gorm.DB) {
		tickets := new(TicketTable("tickets"))
		reserveInNewProcess := func() strategies.Block {
			source, err := startProcess(t, db).store.Source(strategies.Spec{}, "order", tickets)
			require.NoError(t, err)
			block, err := source.Reserve(t.Context(), strategies.Request{Count: 5, Max: math.MaxInt64, Scan: &strategies.Scan{AfterLoss: true}})
			require.NoError(t, err)
			return block
		}
		require.False(t, reserveInNewProcess().Jumped)
		execSQL(t, db, "DELETE FROM tickets")
		require.NoError(t, startProcess(t, db).store.Raise(t.Context(), "", "order", tickets, 1))
		require.True(t, reserveInNewProcess().Jumped)
	})
}
