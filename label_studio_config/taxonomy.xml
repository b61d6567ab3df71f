<View>
  <Image name="image" value="$image" maxHeight="55vh" zoom="true"/>
  <Taxonomy name="label" toName="image" leafsOnly="true" maxUsages="1" required="true">
    <Choice value="animal">
      <Choice value="cat"/>
      <Choice value="dog"/>
    </Choice>
    <Choice value="vehicle">
      <Choice value="bicycle"/>
      <Choice value="car"/>
    </Choice>
    <Choice value="None of these"/>
  </Taxonomy>
</View>
