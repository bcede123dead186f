package integration_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/internal/testenv/invoices"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

// writerDatabase is the variable that turns the test binary into a writing process.
const writerDatabase = "IDGEN_TEST_DATABASE"

func writeUntilKilled(encoded string) {
	testenv.Silence()
	var d testenv.Database
	decodeErr := json.Unmarshal([]byte(encoded), &d)
	db, err := gorm.Open(d.Dialector(), &gorm.Config{Logger: logger.Discard})
	if err = errors.Join(decodeErr, err); err == nil {
		err = db.Use(idgen.New(segment.New(db), gapless.New(db)))
	}
	random := rand.New(rand.NewPCG(uint64(os.Getpid()), 0))
	for end := time.Now().Add(2 * time.Minute); err == nil && time.Now().Before(end); {
		_ = invoices.CreateRandom(db, random)
	}
	log.Fatal("the writer was not killed: ", err)
}

func TestKilledProcessesAndServersLeaveNoGap(t *testing.T) {
	t.Parallel()
	for _, kind := range testenv.All {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			crash, d := func() {}, testenv.NewDatabase(t, testenv.SQLite)
			if kind != testenv.SQLite {
				server := testenv.StartSQL(t, kind)
				crash, d = func() { server.Kill(); server.Start() }, server.NewDatabase(t)
			}
			db := d.Open(t)
			ids := idgen.New(segment.New(db), gapless.New(db))
			t.Cleanup(func() { require.NoError(t, ids.Close()) })
			require.NoError(t, db.Use(ids))
			require.NoError(t, db.AutoMigrate(&invoices.Invoice{}, &invoices.Line{}))
			encoded, err := json.Marshal(d)
			require.NoError(t, err)
			waitForInvoices := func() {
				goal := int64(-1)
				testenv.WaitUntil(t, "more invoices", func() error {
					var n int64
					if err := db.Model(&invoices.Invoice{}).Count(&n).Error; err != nil {
						return err
					}
					if goal < 0 {
						goal = n + 25
					}
					if n < goal {
						return fmt.Errorf("%d of %d", n, goal)
					}
					return nil
				})
			}
			for round := range 3 {
				var writers []*exec.Cmd
				for range 3 {
					writer := exec.CommandContext(t.Context(), os.Args[0])
					writer.Env = append(os.Environ(), writerDatabase+"="+string(encoded))
					require.NoError(t, writer.Start())
					writers = append(writers, writer)
				}
				waitForInvoices()
				if round == 1 {
					crash()
					waitForInvoices()
				}
				for _, writer := range writers {
					_ = writer.Process.Kill()
					_ = writer.Wait() // it reports the signal
				}
			}
			require.Greater(t, invoices.RequireOneToN(t, db), 50)
		})
	}
}
