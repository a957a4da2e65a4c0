package bench;

import io.fabric8.kubernetes.api.model.ConfigMap;
import io.fabric8.kubernetes.api.model.ConfigMapBuilder;
import io.fabric8.kubernetes.api.model.ObjectMeta;
import io.fabric8.kubernetes.api.model.ObjectMetaBuilder;
import io.fabric8.kubernetes.api.model.Service;
import io.fabric8.kubernetes.api.model.ServiceBuilder;
import io.fabric8.kubernetes.api.model.apps.Deployment;
import io.fabric8.kubernetes.api.model.apps.DeploymentBuilder;
import io.javaoperatorsdk.operator.api.config.informer.Informer;
import io.javaoperatorsdk.operator.api.reconciler.Context;
import io.javaoperatorsdk.operator.processing.dependent.kubernetes.CRUDKubernetesDependentResource;
import io.javaoperatorsdk.operator.processing.dependent.kubernetes.KubernetesDependent;
import java.util.Map;

/** The objects that serve a site. */
public final class Children {
  private static final String SELECTOR = "app.kubernetes.io/name=site";

  private Children() {}

  private static Map<String, String> labels(Site site) {
    return Map.of("app.kubernetes.io/name", "site", "app.kubernetes.io/instance", site.getMetadata().getName());
  }

  private static ObjectMeta metadata(Site site) {
    return new ObjectMetaBuilder()
        .withName(site.getMetadata().getName())
        .withNamespace(site.getMetadata().getNamespace())
        .withLabels(labels(site))
        .build();
  }

  @KubernetesDependent(informer = @Informer(labelSelector = SELECTOR))
  public static class Content extends CRUDKubernetesDependentResource<ConfigMap, Site> {
    @Override
    protected ConfigMap desired(Site site, Context<Site> context) {
      return new ConfigMapBuilder().withMetadata(metadata(site)).addToData("index.html", site.getSpec().html()).build();
    }
  }

  @KubernetesDependent(informer = @Informer(labelSelector = SELECTOR))
  public static class Servers extends CRUDKubernetesDependentResource<Deployment, Site> {
    @Override
    protected Deployment desired(Site site, Context<Site> context) {
      return new DeploymentBuilder()
          .withMetadata(metadata(site))
          .withNewSpec()
            .withReplicas(site.getSpec().replicas())
            .withNewSelector().withMatchLabels(labels(site)).endSelector()
            .withNewTemplate()
              .withNewMetadata().withLabels(labels(site)).endMetadata()
              .withNewSpec()
                .addNewContainer()
                  .withName("nginx")
                  .withImage("nginx:1.28")
                  .addNewVolumeMount().withName("content").withMountPath("/usr/share/nginx/html").endVolumeMount()
                .endContainer()
                .addNewVolume()
                  .withName("content")
                  .withNewConfigMap().withName(site.getMetadata().getName()).endConfigMap()
                .endVolume()
              .endSpec()
            .endTemplate()
          .endSpec()
          .build();
    }
  }

  @KubernetesDependent(informer = @Informer(labelSelector = SELECTOR))
  public static class Address extends CRUDKubernetesDependentResource<Service, Site> {
    @Override
    protected Service desired(Site site, Context<Site> context) {
      // Without the defaults of the port, the matcher would find a difference and write on every pass.
      return new ServiceBuilder()
          .withMetadata(metadata(site))
          .withNewSpec()
            .withClusterIP("None")
            .withSelector(labels(site))
            .addNewPort().withPort(80).withProtocol("TCP").withNewTargetPort(80).endPort()
          .endSpec()
          .build();
    }
  }
}
