package gapless_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

// Every row has the Token of its shipment, which shows whether it is still with its own parent.
type Shipment struct {
	ID      string `gorm:"size:36" idgen:"uuid"`
	Tenant  int64
	Number  int64 `idgen:"gapless,prefix=shipment,scope=Tenant"`
	Token   string
	Waybill *Waybill
	Parcels []Parcel
}

type Waybill struct {
	ID         int64
	ShipmentID string `gorm:"size:36"`
	Tenant     int64
	Number     int64 `idgen:"gapless,prefix=waybill,scope=Tenant"`
	Token      string
}

type Parcel struct {
	Tenant     int64  `gorm:"primaryKey;autoIncrement:false"`
	Number     int64  `gorm:"primaryKey;autoIncrement:false" idgen:"gapless,prefix=parcel,scope=Tenant"`
	ShipmentID string `gorm:"size:36"`
	Token      string
}

const shipmentTenants = 3

func newShipments(random *rand.Rand, token string) []*Shipment {
	shipments := make([]*Shipment, 1+random.IntN(3))
	for i := range shipments {
		tenant, token := 1+random.Int64N(shipmentTenants), fmt.Sprint(token, "/", i)
		shipments[i] = &Shipment{Tenant: tenant, Token: token, Waybill: &Waybill{Tenant: tenant, Token: token}}
		for range random.IntN(3) {
			shipments[i].Parcels = append(shipments[i].Parcels, Parcel{Tenant: tenant, Token: token})
		}
	}
	return shipments
}

// writeShipments locks the counters of several tenants in random order, so that writers deadlock.
func writeShipments(tx *gorm.DB, random *rand.Rand, shipments []*Shipment) (err error) {
	switch random.IntN(5) {
	case 0:
		err = tx.CreateInBatches(shipments, 1).Error
	case 1:
		err = tx.Save(shipments).Error
	case 2:
		err = tx.Transaction(func(tx *gorm.DB) error { return cmp.Or(tx.Create(shipments).Error, errRollback) })
		if errors.Is(err, errRollback) {
			err = tx.Create(shipments).Error
		}
	default:
		for i := 0; err == nil && i < len(shipments); i++ {
			err = tx.Save(shipments[i]).Error
		}
	}
	if err == nil && random.IntN(3) == 0 {
		return errRollback
	}
	return err
}

func isDeadlock(err error) bool {
	return strings.Contains(strings.ToLower(fmt.Sprint(err)), "deadlock")
}

func isRetryable(err error) bool {
	return errors.Is(err, errRollback) || isDeadlock(err) || strings.Contains(fmt.Sprint(err), "try restarting transaction")
}

func TestRetriesThatReuseTheirValuesKeepOneToN(t *testing.T) {
	t.Parallel()
	const writerCount, transactionCount = 4, 15
	for _, hasUniqueIndex := range []bool{false, true} {
		t.Run(fmt.Sprint("unique index ", hasUniqueIndex), func(t *testing.T) {
			forEachSeed(t, testenv.All, func(f fixture, baseSeed uint64) {
				f.migrate(&Shipment{}, &Waybill{}, &Parcel{})
				if hasUniqueIndex {
					f.ok(f.db.Exec("CREATE UNIQUE INDEX shipment_number ON shipments (tenant, number)"))
					f.ok(f.db.Exec("CREATE UNIQUE INDEX waybill_number ON waybills (tenant, number)"))
				}
				if f.Kind == testenv.Postgres {
					f.ok(f.db.Exec("ALTER DATABASE " + f.Name + " SET deadlock_timeout = '20ms'"))
				}
				dbs := []*gorm.DB{f.process().db, f.process().db}
				var deadlockCount, shipmentCount, parcelCount atomic.Int64
				var writers sync.WaitGroup
				for seed := range uint64(writerCount) {
					writers.Go(func() {
						random := rand.New(rand.NewPCG(baseSeed+seed, 1))
						for i := range transactionCount {
							shipments, err := newShipments(random, fmt.Sprint(seed, "/", i)), errRollback
							for isRetryable(err) {
								if isDeadlock(err) {
									deadlockCount.Add(1)
								}
								err = dbs[seed%2].Transaction(func(tx *gorm.DB) error { return writeShipments(tx, random, shipments) })
							}
							assert.NoError(f, err)
							for _, shipment := range shipments {
								shipmentCount.Add(1)
								parcelCount.Add(int64(len(shipment.Parcels)))
							}
						}
					})
				}
				writers.Wait()
				require.True(f, f.Kind == testenv.SQLite || deadlockCount.Load() > 0, "the servers have reported deadlocks")
				for table, rowCount := range map[string]int64{"shipments": shipmentCount.Load(), "waybills": shipmentCount.Load(), "parcels": parcelCount.Load()} {
					require.Len(f, f.pluck(table, "number"), int(rowCount), table)
					require.Empty(f, f.pluck(table+" GROUP BY tenant HAVING MIN(number) <> 1 OR MAX(number) <> COUNT(*) OR COUNT(DISTINCT number) <> COUNT(*)", "tenant"), table)
				}
				for _, table := range []string{"waybills", "parcels"} {
					require.Empty(f, f.pluck(table+" c LEFT JOIN shipments s ON s.id = c.shipment_id AND s.token = c.token WHERE s.id IS NULL", "c.token"), table)
				}
			})
		})
	}
}
