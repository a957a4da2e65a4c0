package bench;

import io.fabric8.kubernetes.api.model.ObjectMetaBuilder;
import io.fabric8.kubernetes.api.model.Pod;
import io.javaoperatorsdk.operator.api.config.informer.InformerEventSourceConfiguration;
import io.javaoperatorsdk.operator.api.reconciler.Context;
import io.javaoperatorsdk.operator.api.reconciler.EventSourceContext;
import io.javaoperatorsdk.operator.api.reconciler.Reconciler;
import io.javaoperatorsdk.operator.api.reconciler.UpdateControl;
import io.javaoperatorsdk.operator.processing.event.source.EventSource;
import io.javaoperatorsdk.operator.processing.event.source.informer.InformerEventSource;
import io.javaoperatorsdk.operator.processing.event.source.informer.TransformingItemStore;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;

public class CensusReconciler implements Reconciler<Census> {
  private final AtomicLong passes;
  private InformerEventSource<Pod, Census> cache;

  CensusReconciler(AtomicLong passes) {
    this.passes = passes;
  }

  @Override
  public List<EventSource<?, Census>> prepareEventSources(EventSourceContext<Census> context) {
    var config =
        InformerEventSourceConfiguration.from(Pod.class, Census.class)
            .withSecondaryToPrimaryMapper(pod -> Set.of())
            .withInformerListLimit(500L)
            .withItemStore(new TransformingItemStore<Pod>(CensusReconciler::withoutManagedFields))
            .build();
    cache = new InformerEventSource<>(config, context);
    return List.of(cache);
  }

  private static Pod withoutManagedFields(Pod pod) {
    pod.getMetadata().setManagedFields(null);
    return pod;
  }

  @Override
  public UpdateControl<Census> reconcile(Census census, Context<Census> context) {
    passes.incrementAndGet();
    var namespace = census.getSpec().namespace();
    var pods = cache.list(pod -> namespace == null || namespace.equals(pod.getMetadata().getNamespace())).toList();
    var containers = pods.stream().mapToInt(pod -> pod.getSpec().getContainers().size()).sum();

    var patch = new Census();
    patch.setMetadata(
        new ObjectMetaBuilder()
            .withName(census.getMetadata().getName())
            .withNamespace(census.getMetadata().getNamespace())
            .build());
    patch.setStatus(new Census.Status(census.getMetadata().getGeneration(), pods.size(), containers));
    return UpdateControl.patchStatus(patch);
  }
}
