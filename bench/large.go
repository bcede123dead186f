package main

import (
	"fmt"
	"runtime"
	"time"

	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

type (
	backfillRow struct {
		ID     int64
		Serial *int64 `idgen:"segment,prefix=backfill"`
	}
	seriesRow struct {
		TenantID int64  `gorm:"uniqueIndex:series"`
		Series   string `gorm:"size:8;uniqueIndex:series"`
		Number   string `gorm:"size:24;uniqueIndex:series" idgen:"gapless,prefix=series,scope=TenantID+Series,yearstart=04-01,format=<yyyy>-<yy+1>/%d"`
	}
	wideShardRow struct {
		ID int64 `gorm:"autoIncrement:false" idgen:"segment,prefix=wide"`
	}
)

const wideShardCount = 1024

func (r wideShardRow) ShardTableName() string {
	return fmt.Sprint("wide_shard_rows_", r.ID%wideShardCount)
}

// large prints single runs at ten times the usual sizes, on loopback.
func (s stores) large() {
	db := s.database(nil, "", &backfillRow{}, &seriesRow{})
	ids := idgen.Config{Timeout: time.Minute}.New(segment.New(db), gapless.New(db))
	t.Cleanup(func() { _ = ids.Close() })
	check(db.Use(ids))
	header("Work", "Time", "Heap afterwards")
	measure := func(work string, run func()) {
		start := time.Now()
		run()
		elapsed := time.Since(start)
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		line(work, duration(float64(elapsed)), fmt.Sprint(memory.HeapAlloc>>20, " MB"))
	}
	if selected.MatchString("backfill") {
		for range 200 {
			rows := make([]backfillRow, 5000)
			for i := range rows {
				rows[i].ID = presets.Add(1) // without any column, GORM would insert one row
			}
			check(db.Omit("Serial").Create(rows).Error)
		}
		measure("A backfill of a million rows, in batches of 1,000", func() {
			var batch []backfillRow
			check(db.FindInBatches(&batch, 1000, func(tx *gorm.DB, _ int) error { return idgen.AssignKeys(tx, batch, "Serial") }).Error)
		})
		var keyCount int64
		check(db.Model(&backfillRow{}).Distinct("serial").Count(&keyCount).Error)
		if keyCount != 1_000_000 {
			check(fmt.Errorf("the backfill stored %d distinct keys, expected 1,000,000", keyCount))
		}
	}
	for _, state := range []string{"new", "known"} {
		if selected.MatchString("scopes") {
			measure("10,000 `gapless` rows in as many "+state+" combinations of two scopes", create(db, mostTenants, func(r *seriesRow) {
				r.TenantID, r.Series = presets.Add(1)%mostTenants, "A"
			})(1))
		}
	}
	if selected.MatchString("tables") {
		for id := range int64(wideShardCount) {
			check(db.Exec("CREATE TABLE " + wideShardRow{ID: id}.ShardTableName() + " (id BIGINT PRIMARY KEY)").Error)
		}
		for _, use := range []string{"first", "second"} {
			measure("10,240 rows into 1,024 tables, "+use+" create", create[wideShardRow](db, 10*wideShardCount, nil)(1))
		}
	}
}
