package faults

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

// Sale has a bounded sequence of each kind.
type Sale struct {
	ID      int32  `idgen:"segment,prefix=sale"`
	Invoice string `idgen:"segment,prefix=invoice,format=INV-%08d" gorm:"size:32"`
	Receipt int32  `idgen:"ticket,prefix=receipt"`
	Locker  int16  `idgen:"segment,prefix=locker"`
	Branch  int64
	Slip    int32 `idgen:"segment,prefix=slip,scope=Branch"`
}

// An insertWorkload is an application that keeps its sales in two shards. Bounded sequences rely on the
// tables after a loss, so unlike a sequenceWorkload it stores every key that it gets.
type insertWorkload struct {
	*testing.T
	store  *gorm.DB
	shards []testenv.Database
	tills  []till
	opened int
	// unnoticedLoss is a loss that only the tables show. They are not read for a scope that has a counter.
	unnoticedLoss bool
}

// A till is a process that knows both shards and writes to one.
type till struct {
	plugin *idgen.Plugin
	shard  *gorm.DB
}

func newInsertWorkload(t *testing.T, store *gorm.DB) *insertWorkload {
	s := &insertWorkload{T: t, store: store}
	for range 2 {
		shard := testenv.NewDatabase(t, testenv.SQLite)
		require.NoError(t, shard.Open(t).AutoMigrate(&Sale{}))
		s.shards = append(s.shards, shard)
	}
	t.Cleanup(func() {
		s.retire(0)
		s.check()
	})
	s.join(2)
	s.progress()
	return s
}

func (s *insertWorkload) join(n int) {
	for range n {
		p := longTimeout.New(sqlStrategies(s.store)...)
		var dbs []*gorm.DB
		for _, shard := range s.shards {
			db := shard.Open(s.T)
			require.NoError(s, db.Use(p))
			dbs = append(dbs, db)
		}
		s.tills = append(s.tills, till{p, dbs[s.opened%len(dbs)]})
		s.opened++
	}
}

// retire stops all but the newest few tills.
func (s *insertWorkload) retire(keep int) {
	for ; len(s.tills) > keep; s.tills = s.tills[1:] {
		require.NoError(s, s.tills[0].plugin.Close())
	}
}

// progress has every till sell, the newest first: what older ones remember must not help it.
func (s *insertWorkload) progress() {
	s.Helper()
	for _, till := range slices.Backward(s.tills) {
		testenv.WaitUntil(s, "a sale", func() error {
			// So many branches share one request.
			err := till.shard.Create([]Sale{{Branch: 1}, {Branch: 2}, {Branch: 3}, {Branch: 4}, {Branch: 5}}).Error
			if !errors.Is(err, idgen.ErrUnavailable) {
				require.NoError(s, err)
			}
			return err
		})
	}
}

func (s *insertWorkload) check() {
	var keys issuedKeyLog
	invoices := map[string]bool{}
	for _, shard := range s.shards {
		var sales []Sale
		require.NoError(s, shard.Open(s.T).Find(&sales).Error)
		for _, sale := range sales {
			keys.addKeys("sale", []int64{int64(sale.ID)})
			keys.addKeys("receipt", []int64{int64(sale.Receipt)})
			keys.addKeys("locker", []int64{int64(sale.Locker)})
			if !s.unnoticedLoss {
				keys.addKeys(fmt.Sprint("slip ", sale.Branch), []int64{int64(sale.Slip)})
			}
			require.Regexp(s, `^INV-\d{8}$`, sale.Invoice)
			require.False(s, invoices[sale.Invoice], "%s is repeated", sale.Invoice)
			invoices[sale.Invoice] = true
		}
	}
	keys.check(s.T)
}
