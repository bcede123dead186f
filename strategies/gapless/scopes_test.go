package gapless_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

// The tests in this file are for statements with many scopes on segment, which share their requests.

type Receipt struct {
	Tenant int64 `gorm:"primaryKey;autoIncrement:false"`
	Number int64 `gorm:"primaryKey;autoIncrement:false" idgen:"segment,prefix=receipt,scope=Tenant"`
}

func receipts(tenants int) []Receipt {
	rows := make([]Receipt, tenants)
	for i := range rows {
		rows[i].Tenant = int64(i)
	}
	return rows
}

// numbers takes one number for each of the first tenants. It stores none, so no table can hide a loss.
func (f fixture) numbers(tenants int) (numbers []int64) {
	f.Helper()
	rows := receipts(tenants)
	require.NoError(f, idgen.Fill(f.db, rows))
	for _, row := range rows {
		numbers = append(numbers, row.Number)
	}
	return numbers
}

func each(number int64, tenants int) []int64 { return slices.Repeat([]int64{number}, tenants) }

// with returns another process, which has this store.
func (f fixture) with(config idgen.Config, store strategies.Strategy) fixture {
	f.db, f.ids = f.Open(f), config.New(store)
	f.Cleanup(func() { require.NoError(f, f.ids.Close()) })
	require.NoError(f, f.db.Use(f.ids))
	return f
}

func (f fixture) behindProxy(config idgen.Config) (fixture, *testenv.Proxy) {
	proxy := testenv.StartProxy(f, f.Addr)
	return f.with(config, segment.New(f.At(proxy.Addr).Open(f))), proxy
}

func TestManyScopesShareTheirRequests(t *testing.T) {
	const tenants = 300
	on(t, testenv.Servers, func(f fixture) {
		f.migrate(&Receipt{})
		f.ok(f.db.Exec("INSERT INTO receipts (tenant, number) VALUES (7, 40)"))
		f, proxy := f.behindProxy(idgen.Config{})
		for round := range int64(3) {
			rows := append(receipts(tenants), Receipt{Tenant: 7})
			f.ok(f.db.Create(rows))
			require.Equal(f, []int64{round + 1, 41 + 2*round, round + 1, 42 + 2*round}, []int64{rows[0].Number, rows[7].Number, rows[tenants-1].Number, rows[tenants].Number})
		}
		require.Less(f, proxy.Requests.Load(), int64(tenants))
		require.EqualValues(f, 3*tenants, f.ids.Stats()[0].Reservations)
		require.Equal(f, []int64{4}, f.numbers(1))
		require.Equal(f, []int64{5, 4}, f.process().numbers(2))
	})
}

// withoutBatch sends one request for each counter.
type withoutBatch struct{ *segment.Strategy }

func (s withoutBatch) Open(spec strategies.Spec) (strategies.Source, error) {
	source, err := s.Strategy.Open(spec)
	backend.Get(source).Batch = nil
	return source, err
}

func TestSharedRequestsStoreWhatSingleOnesDo(t *testing.T) {
	t.Parallel()
	type Cached struct {
		Tenant int64
		Number int32 `idgen:"segment,prefix=cached,scope=Tenant,step=50,start=100"`
	}
	on(t, testenv.Servers, func(f fixture) {
		stored := func(table string, wrap func(*segment.Strategy) strategies.Strategy) (rows []map[string]any) {
			p := f.with(idgen.Config{}, wrap(segment.Config{Table: table}.New(f.db)))
			require.Equal(f, each(1, 6), p.numbers(6))
			cached := Cached{Tenant: 1}
			require.NoError(f, idgen.Fill(p.db, &cached))
			require.EqualValues(f, 100, cached.Number)
			require.NoError(f, p.ids.Close())
			const columns = "biz_type, max_id, step, place, margin, narrow, CASE WHEN place = '' THEN '' ELSE incarnation END AS run"
			f.ok(f.db.Table(table).Select(columns).Order("biz_type").Find(&rows))
			require.Len(f, rows, 14)
			return rows
		}
		require.Equal(f, stored("singly", func(s *segment.Strategy) strategies.Strategy { return withoutBatch{s} }),
			stored("shared", func(s *segment.Strategy) strategies.Strategy { return s }))
	})
}

func TestScopeThatMovesDuringASharedRequestLeavesNoGap(t *testing.T) {
	t.Parallel()
	on(t, testenv.Servers, func(f fixture) {
		// On a busy machine the request of scope 2 can leave before the shared one, which shows nothing.
		var isMoved atomic.Bool
		for attempt := 0; !isMoved.Load(); attempt++ {
			require.Less(f, attempt, 20)
			fresh := newFixture(f.T, testenv.NewDatabase(f, f.Kind))
			far, proxy := fresh.behindProxy(idgen.Config{})
			proxy.Filter(func(_ bool, data []byte) bool {
				if bytes.Contains(data, []byte("FOR UPDATE) locked")) && !isMoved.Load() {
					moved := fresh.db.Exec("UPDATE idgen_segments SET max_id = 3 WHERE biz_type = 'receipt,scope=2' AND max_id = 0")
					assert.NoError(f, moved.Error)
					isMoved.Store(moved.RowsAffected == 1)
				}
				return true
			})
			numbers, expected := far.numbers(6), []int64{1, 1, 1, 1, 1, 1}
			if isMoved.Load() {
				expected[2] = 4
			}
			require.Equal(f, expected, numbers)
		}
	})
}

func TestProcessesThatShareScopesCountFromOneToN(t *testing.T) {
	t.Parallel()
	const tenants = 40
	forEachSeed(t, testenv.Servers, func(f fixture, baseSeed uint64) {
		f.migrate(&Receipt{})
		var writers sync.WaitGroup
		for seed := range uint64(3) {
			p := f.process()
			for caller := range uint64(2) {
				random := rand.New(rand.NewPCG(baseSeed+seed, caller))
				writers.Go(func() {
					for range 12 {
						rows := make([]Receipt, 1+random.IntN(tenants))
						for i := range rows {
							rows[i].Tenant = random.Int64N(tenants)
						}
						assert.NoError(f, p.db.Create(rows).Error)
					}
				})
			}
		}
		writers.Wait()
		var withGaps []int64
		f.ok(f.db.Raw("SELECT tenant FROM receipts GROUP BY tenant HAVING MAX(number) <> COUNT(*)").Scan(&withGaps))
		require.Empty(f, withGaps)
	})
}

func TestSharedRequestsNoticeALoss(t *testing.T) {
	t.Parallel()
	const jump = 999_999 / 2048
	on(t, testenv.Servers, func(f fixture) {
		change := func(statement string, tenant int) {
			f.ok(f.db.Exec(statement+" WHERE biz_type = ?", fmt.Sprint("receipt,scope=", tenant)))
		}
		require.Equal(f, each(1, 8), f.numbers(8))
		change("UPDATE idgen_segments SET max_id = 0", 0)
		require.Equal(f, []int64{2 + jump}, f.numbers(1), "a single request knows what a shared one got")

		change("UPDATE idgen_segments SET max_id = 0", 1)
		change("UPDATE idgen_segments SET incarnation = 'earlier'", 2)
		change("UPDATE idgen_segments SET place = '1/2'", 3)
		require.Equal(f, []int64{3 + jump, 2 + jump, 2 + jump, 3, 2, 2, 2, 2}, f.numbers(8))

		change("DELETE FROM idgen_segments", 4)
		change("UPDATE idgen_segments SET incarnation = 'earlier'", 5)
		require.Equal(f, []int64{1 + jump, 3 + jump, 3, 3}, f.process().numbers(8)[4:])

		f.Load(f, f.Dump(f))
		require.Equal(f, each(4+jump, 2), f.process().numbers(8)[6:])
	})
}

func TestSharedRequestsEndWithTheirField(t *testing.T) {
	t.Parallel()
	type Seat struct {
		Tenant int64
		Number int64 `idgen:"segment,prefix=seat,scope=Tenant,end=1"`
	}
	on(t, testenv.Servers, func(f fixture) {
		require.ErrorIs(f, idgen.Fill(f.db, []Seat{{Tenant: 1}, {Tenant: 2}, {Tenant: 2}}), idgen.ErrExhausted)
	})
}

func TestSharedRequestToAFrozenStoreFails(t *testing.T) {
	on(t, testenv.Servers, func(f fixture) {
		f.numbers(1) // which makes the table
		f, proxy := f.behindProxy(idgen.Config{Timeout: time.Second})
		f.numbers(1)
		proxy.Hold(true, true)
		hurried, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
		defer cancel()
		require.ErrorIs(f, idgen.Fill(f.db.WithContext(hurried), receipts(6)), context.DeadlineExceeded)
		before := f.ids.Stats()[0]
		require.Zero(f, before.Errors)

		require.ErrorIs(f, idgen.Fill(f.db, receipts(6)), idgen.ErrUnavailable)
		require.Equal(f, before.Waits+1, f.ids.Stats()[0].Waits, "no scope waited a second time")
		proxy.Hold(false, false)
		testenv.WaitUntil(f, "numbers again", func() error { return idgen.Fill(f.db, receipts(6)) })
	})
}
