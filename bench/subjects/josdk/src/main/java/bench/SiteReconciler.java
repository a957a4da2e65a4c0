package bench;

import io.fabric8.kubernetes.api.model.ObjectMetaBuilder;
import io.fabric8.kubernetes.api.model.apps.Deployment;
import io.fabric8.kubernetes.api.model.apps.DeploymentStatus;
import io.javaoperatorsdk.operator.AggregatedOperatorException;
import io.javaoperatorsdk.operator.api.reconciler.Context;
import io.javaoperatorsdk.operator.api.reconciler.ErrorStatusUpdateControl;
import io.javaoperatorsdk.operator.api.reconciler.Reconciler;
import io.javaoperatorsdk.operator.api.reconciler.UpdateControl;
import io.javaoperatorsdk.operator.api.reconciler.Workflow;
import io.javaoperatorsdk.operator.api.reconciler.dependent.Dependent;
import java.util.concurrent.atomic.AtomicLong;

@Workflow(
    dependents = {
      @Dependent(type = Children.Content.class),
      @Dependent(type = Children.Servers.class),
      @Dependent(type = Children.Address.class)
    })
public class SiteReconciler implements Reconciler<Site> {
  private final AtomicLong passes;

  SiteReconciler(AtomicLong passes) {
    this.passes = passes;
  }

  @Override
  public UpdateControl<Site> reconcile(Site site, Context<Site> context) {
    passes.incrementAndGet();
    var ready =
        context.getSecondaryResource(Deployment.class).map(Deployment::getStatus).map(DeploymentStatus::getReadyReplicas);
    var status = new Site.Status(site.getMetadata().getGeneration(), ready.orElse(null));
    if (status.equals(site.getStatus())) {
      return UpdateControl.noUpdate();
    }
    var patch = new Site();
    patch.setMetadata(
        new ObjectMetaBuilder()
            .withName(site.getMetadata().getName())
            .withNamespace(site.getMetadata().getNamespace())
            .build());
    patch.setStatus(status);
    return UpdateControl.patchStatus(patch);
  }

  /** A pass whose workflow fails never reaches {@link #reconcile}. */
  @Override
  public ErrorStatusUpdateControl<Site> updateErrorStatus(Site site, Context<Site> context, Exception error) {
    if (error instanceof AggregatedOperatorException) {
      passes.incrementAndGet();
    }
    return ErrorStatusUpdateControl.defaultErrorProcessing();
  }
}
