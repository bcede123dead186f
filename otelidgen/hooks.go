package otelidgen

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/gorm-idgen/idgen"
)

// hooks record what happens, and then call the user's own.
type hooks struct {
	next            idgen.Config
	tracer          trace.Tracer
	reserves, waits metric.Float64Histogram
}

// seconds returns a histogram with buckets of its own, since the default ones are for milliseconds.
func seconds(meter metric.Meter, name, description string) metric.Float64Histogram {
	histogram, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
		metric.WithExplicitBucketBoundaries(0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5))
	report(err)
	return histogram
}

func (h hooks) onReserve(r idgen.Reservation) {
	h.reserves.Record(context.Background(), r.Duration.Seconds(), metric.WithAttributes(outcome(r.Sequence, r.Err)...))
	if h.next.OnReserve != nil {
		h.next.OnReserve(r)
	}
}

func (h hooks) onWait(ctx context.Context, sequence string) func(error) {
	start := time.Now()
	ctx, span := h.tracer.Start(ctx, "idgen.wait", trace.WithAttributes(sequenceKey.String(sequence)))
	var nextDone func(error)
	if h.next.OnWait != nil {
		nextDone = h.next.OnWait(ctx, sequence)
	}
	return func(err error) {
		defer span.End()
		attributes := outcome(sequence, err)
		h.waits.Record(ctx, time.Since(start).Seconds(), metric.WithAttributes(attributes...))
		if err != nil {
			span.SetAttributes(attributes...)
			span.SetStatus(codes.Error, err.Error())
		}
		if nextDone != nil {
			nextDone(err)
		}
	}
}

func outcome(sequence string, err error) []attribute.KeyValue {
	attributes := []attribute.KeyValue{sequenceKey.String(sequence)}
	if err != nil {
		attributes = append(attributes, attribute.String("error.type", errorType(err)))
	}
	return attributes
}

// errorType has few values, because each one is a time series.
func errorType(err error) string {
	switch {
	case errors.Is(err, idgen.ErrExhausted):
		return "exhausted"
	case errors.Is(err, idgen.ErrMisconfigured):
		return "misconfigured"
	case errors.Is(err, idgen.ErrClosed):
		return "closed"
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	}
	return "unavailable"
}
