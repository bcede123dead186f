package gapless_test

import (
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/invoices"
)

// randomWork is a create, or a transaction with savepoints that may be rolled back.
func randomWork(db *gorm.DB, random *rand.Rand, depth int) error {
	if depth == 0 || random.IntN(2) == 0 {
		return invoices.CreateRandom(db, random)
	}
	return db.Transaction(func(tx *gorm.DB) error {
		for range 1 + random.IntN(3) {
			_ = randomWork(tx, random, depth-1) // the transaction goes on after a failure
		}
		if random.IntN(4) == 0 {
			return errRollback
		}
		return nil
	})
}

func TestCommittedNumbersAreOneToN(t *testing.T) {
	t.Parallel()
	forEachSeed(t, testenv.All, func(f fixture, baseSeed uint64) {
		f.migrate(&Invoice{}, &Line{})
		var processes sync.WaitGroup
		for seed := range uint64(3) {
			db, random := f.process().db, rand.New(rand.NewPCG(baseSeed+seed, 0))
			if seed == 0 { // alone first, so that a failure can be repeated
				for range 100 {
					_ = randomWork(db, random, 2)
				}
				require.Greater(f, f.requireOneToN(), 50)
			}
			processes.Go(func() {
				for range 30 {
					_ = invoices.CreateRandom(db, random)
				}
			})
		}
		processes.Wait()
		f.requireOneToN()
	})
}
